// Tokens by their bytes. A node's children are adjacent, and so are the tokens below it.
#pragma once

#include <vector>

#include "support/basics.hpp"

namespace constrain {

using Token = uint32_t;

struct TrieEntry {
  std::string_view text;
  Token token;
};

struct TrieNode {
  uint32_t first_child, children_end;
  uint32_t begin, own_end, end;  // Its own tokens come first among those below it.
  uint16_t depth, height;
  bool quote_below;  // In this node's byte or further down.
};

class Trie {
 public:
  static constexpr uint32_t kRoot = 0, kNone = 0;

  // The texts must outlive the trie.
  explicit Trie(std::vector<TrieEntry> entries);

  uint64_t identity() const { return identity_; }
  uint32_t size() const { return static_cast<uint32_t>(nodes_.size()); }
  const TrieNode& operator[](uint32_t node) const { return nodes_[node]; }
  uint8_t byte(uint32_t node) const { return bytes_[node]; }
  Token token(uint32_t place) const { return tokens_[place]; }
  std::string_view text(uint32_t place) const { return texts_[place]; }
  bool ends_token(uint32_t node) const { return nodes_[node].own_end > nodes_[node].begin; }
  uint32_t child(uint32_t node, uint8_t byte) const;
  // That of a text which is not empty, or `kNone` if no token begins so.
  uint32_t find(std::string_view text) const {
    uint32_t node = kRoot;
    for (const char byte : text) {
      if ((node = child(node, byte)) == kNone) break;
    }
    return node;
  }
  // Calls `visit(child)` for each child whose byte is among `bytes`, in order.
  template <typename Visit>
  void each_child(uint32_t node, const ByteSet& bytes, Visit visit) const {
    const TrieNode& parent = nodes_[node];
    uint32_t child = parent.first_child;
    if (parent.children_end - child > kFewChildren && bytes.size() <= kFewChildren) {
      bytes.each([&](uint8_t byte) {
        // The root of a byte-level vocabulary has nearly every byte, each at its own place.
        const uint32_t guess = child + byte;
        const uint32_t found =
            guess < parent.children_end && bytes_[guess] == byte ? guess : this->child(node, byte);
        if (found != kNone) visit(found);
      });
      return;
    }
    for (; child < parent.children_end; ++child) {
      if (bytes.has(bytes_[child])) visit(child);
    }
  }
  size_t bytes() const { return nodes_.size() * (sizeof(TrieNode) + 1) + tokens_.size() * 20; }

 private:
  // Up to about so many, reading all children is quicker than a search for each byte.
  static constexpr uint32_t kFewChildren = 24;

  void build(uint32_t node, uint32_t begin, uint32_t end, uint16_t depth);

  uint64_t identity_ = new_identity();
  std::vector<TrieNode> nodes_;
  std::vector<uint8_t> bytes_;
  std::vector<Token> tokens_;
  std::vector<std::string_view> texts_;
};

}  // namespace constrain
