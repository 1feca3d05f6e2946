// Sets of tokens, laid out as masks are: token t is bit t % 32 of word t / 32.
#pragma once

#include <memory>

#include "tokens/trie.hpp"

namespace constrain {

using Bits = std::vector<uint32_t>;

inline bool has_bit(const uint32_t* words, Token token) {
  return words[token / 32] >> token % 32 & 1;
}
inline void set_bit(uint32_t* words, Token token) {
  words[token / 32] |= uint32_t{1} << token % 32;
}
inline void clear_bit(uint32_t* words, Token token) {
  words[token / 32] &= ~(uint32_t{1} << token % 32);
}
inline void unite(uint32_t* words, const Bits& other) {
  const uint32_t* source = other.data();
  for (size_t index = 0, size = other.size(); index < size; ++index) words[index] |= source[index];
}
inline void intersect(Bits& bits, const Bits& other) {
  uint32_t* words = bits.data();
  const uint32_t* source = other.data();
  for (size_t index = 0, size = other.size(); index < size; ++index) words[index] &= source[index];
}

// The union of a bit set, which many such sets may share, and a list.
struct TokenSet {
  std::shared_ptr<const Bits> dense;
  std::vector<Token> sparse;
};

}  // namespace constrain
