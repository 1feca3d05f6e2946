// The tokens by their characters, sorted first by what they are made of.
//
// Each node knows which characters lie below it, so a terminal that stays where it is on all of
// them takes the whole subtree at once. In one trie, a few odd tokens would spoil that for every
// large subtree. So the root has a branch for each kind of token, such as those whose characters
// after the first are all small letters.
#pragma once

#include <map>

#include "context_free/outlook.hpp"
#include "tokens/bits.hpp"
#include "tokens/token_index.hpp"

namespace constrain::context_free {

struct CharacterNode {
  Outlook below;
  uint32_t first_child, children_end;
  uint32_t begin, own_end, end;  // Its own tokens come first among those below it.
  uint32_t character : 24;       // If it is unfinished, the number of its `Unfinished`.
  uint32_t bit : 8;

  bool is_unfinished() const { return bit == Outlook::kUnfinished; }
  bool ends_token() const { return own_end > begin; }
  Outlook from_here() const {
    Outlook all = below;
    return all.add(bit), all;
  }
};

// The bytes with which some tokens end within a character.
struct Unfinished {
  std::string_view bytes;
  Decoder decoder;
  CharacterRange range;  // What it may become ...
  Outlook blocks;        // ... and the same as an outlook.
};

// The tokens between two places of the trie.
struct Stretch {
  uint32_t begin, end;
};

class CharacterTrie {
 public:
  // Its children are the kinds, which have no character.
  static constexpr uint32_t kRoot = 0;
  // A token with more characters than this is *long*. About one in a hundred is.
  static constexpr uint32_t kShort = 16;

  explicit CharacterTrie(const Trie& bytes, size_t mask_words);

  const CharacterNode& operator[](uint32_t node) const { return nodes_[node]; }
  // The node's own `bit`, from a list that is far quicker to search for a few children.
  uint8_t bit(uint32_t node) const { return bits_[node]; }
  Token token(uint32_t place) const { return tokens_[place]; }
  // Calls `visit(child)` for each child whose character is in the outlook. The characters of the
  // root are the children of its kinds.
  template <typename Visit>
  void each_child(uint32_t index, const Outlook& outlook, const Visit& visit) const {
    const CharacterNode& node = nodes_[index];
    if (index != kRoot) return each_child(node, outlook, visit);
    for (uint32_t kind = node.first_child; kind < node.children_end; ++kind) {
      if (nodes_[kind].below.meets(outlook)) each_child(nodes_[kind], outlook, visit);
    }
  }
  template <typename Visit>
  void each_child(const CharacterNode& node, const Outlook& outlook, const Visit& visit) const {
    if (node.children_end - node.first_child > kFewChildren && outlook.has_at_most(kFewBits)) {
      const std::string_view bits(bits_.data(), node.children_end);
      return outlook.each([&](char bit) {
        for (size_t child = node.first_child; (child = bits.find(bit, child)) != bits.npos;)
          visit(static_cast<uint32_t>(child++));
      });
    }
    // Whatever has a character beyond ASCII also has the unfinished one.
    const bool is_narrow = !outlook.has(Outlook::kUnfinished);
    for (uint32_t child = node.first_child; child < node.children_end; ++child) {
      if (outlook.has(bits_[child])) {
        visit(child);
      } else if (is_narrow && !Outlook::is_ascii(bits_[child])) {
        return;
      }
    }
  }
  // Among these are all the root's characters below which a token has the whole outlook, which is
  // not empty.
  const std::vector<uint32_t>& first_nodes_with(const Outlook& outlook) const;
  const Unfinished& unfinished(const CharacterNode& node) const {
    return unfinished_[node.character];
  }
  std::string text(const CharacterNode& node) const;
  // Sets the bits of the tokens in some stretches, which are in order and apart.
  void set_bits(const std::vector<Stretch>& stretches, uint32_t* bits) const;
  // Whether the node has a long token or leads to one, and whether all its tokens are long.
  bool has_long(uint32_t node) const { return lengths_[node] != Lengths::kShort; }
  bool has_only_long(uint32_t node) const { return lengths_[node] == Lengths::kLong; }
  const std::vector<Token>& long_tokens() const { return long_tokens_; }
  // These are not in the trie: the tokens that begin within a character, and those without text.
  const std::vector<Token>& empty_tokens() const { return empty_; }
  const std::vector<std::pair<uint8_t, Token>>& continuing() const { return continuing_; }

 private:
  // From about so many tokens on, merging a whole mask is quicker than setting their bits.
  static constexpr uint32_t kManyTokens = 2000;
  // With more children and no more bits than these, a search for each bit is the quicker way.
  static constexpr uint32_t kFewChildren = 24, kFewBits = 6;

  void build(uint32_t node, const std::vector<std::string_view>& texts, size_t offset,
             size_t mask_words);

  // Returns whether the node has a long token or leads to one.
  bool mark_lengths(uint32_t node, uint32_t characters);

  enum class Lengths : uint8_t { kShort, kBoth, kLong };
  std::vector<Lengths> lengths_;
  std::vector<Token> long_tokens_;
  std::vector<CharacterNode> nodes_;
  std::string bits_;
  std::array<std::vector<uint32_t>, 128> first_nodes_;  // By a bit that their tokens have.
  std::vector<Token> tokens_;
  std::vector<Unfinished> unfinished_;
  std::map<std::string_view, uint32_t> unfinished_numbers_;
  // The subtrees with many tokens, each before those within it.
  std::vector<std::pair<Stretch, Bits>> large_;
  std::vector<std::pair<uint8_t, Token>> continuing_;  // Each with its first byte.
  std::vector<Token> empty_;
};

class CharacterTries {
 public:
  explicit CharacterTries(const TokenIndex& index);

  // The tokens that mean something else within a JSON string, and those that may be allowed there.
  std::vector<Token> unescaped, with_backslash, with_first_quote;

  // `first` is for the first token of an output.
  const CharacterTrie& of(bool first) const { return first && first_ ? *first_ : later_; }

 private:
  CharacterTrie later_;
  std::optional<CharacterTrie> first_;
};

}  // namespace constrain::context_free
