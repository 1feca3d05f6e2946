// The vocabulary by column: for each byte, the tokens that hold it. Inside a string most tokens
// are judged by which bytes they hold and how long they are, and here that takes no walk.
#pragma once

#include "tokens/bits.hpp"
#include "tokens/token_index.hpp"

namespace constrain {

class Columns {
 public:
  explicit Columns(const TokenIndex& index);

  // The tokens of well-formed UTF-8, perhaps cut off at the end, whose first character begins with
  // a byte of `first` and whose others each begin with a byte of `later`.
  Bits made_of(const ByteSet& first, const ByteSet& later) const;
  // Removes the tokens that have more than this many characters.
  void keep_at_most(Bits& tokens, int64_t characters) const;
  // The bytes that begin a character anywhere below the trie node.
  const ByteSet& below(uint32_t node) const { return below_[node]; }

 private:
  size_t words_;
  std::array<Bits, 256> first_, later_;  // Empty where no token has the byte.
  std::vector<Bits> at_most_;
  std::vector<ByteSet> below_;
};

}  // namespace constrain
