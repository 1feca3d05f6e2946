#include "tokens/trie.hpp"

#include <cstring>

namespace constrain {

Trie::Trie(std::vector<TrieEntry> entries) : nodes_(1), bytes_(1) {
  std::sort(entries.begin(), entries.end(), [](const TrieEntry& left, const TrieEntry& right) {
    const int order = left.text.compare(right.text);
    return order != 0 ? order < 0 : left.token < right.token;
  });
  for (const TrieEntry& entry : entries) {
    tokens_.push_back(entry.token);
    texts_.push_back(entry.text);
  }
  build(kRoot, 0, static_cast<uint32_t>(entries.size()), 0);
}

void Trie::build(uint32_t node, uint32_t begin, uint32_t end, uint16_t depth) {
  TrieNode built{size(), size(), begin, begin, end, depth, 0, bytes_[node] == '"'};
  while (built.own_end < end && texts_[built.own_end].size() == depth) ++built.own_end;
  for (uint32_t place = built.own_end; place < end; ++place) {
    const auto byte = static_cast<uint8_t>(texts_[place][depth]);
    if (place == built.own_end || byte != bytes_.back()) {
      bytes_.push_back(byte);
      nodes_.emplace_back().begin = place;
    }
    nodes_.back().end = place + 1;
  }
  built.children_end = size();
  for (uint32_t child = built.first_child; child < built.children_end; ++child) {
    build(child, nodes_[child].begin, nodes_[child].end, depth + 1);
    built.height = std::max<uint16_t>(built.height, nodes_[child].height + 1);
    built.quote_below |= nodes_[child].quote_below;
  }
  nodes_[node] = built;
}

uint32_t Trie::child(uint32_t node, uint8_t byte) const {
  const TrieNode& parent = nodes_[node];
  const void* found = std::memchr(bytes_.data() + parent.first_child, byte,
                                  parent.children_end - parent.first_child);
  return found ? static_cast<uint32_t>(static_cast<const uint8_t*>(found) - bytes_.data()) : kNone;
}

}  // namespace constrain
