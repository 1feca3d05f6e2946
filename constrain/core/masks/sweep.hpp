// Where a string takes any word, most of the vocabulary can be judged by columns, and the walk need
// only visit the tokens that hold some other byte.
#pragma once

#include <optional>

#include "scalars/text_rule.hpp"

namespace constrain {

// Every text of one character from `first` and then characters from `later` is live, up to
// `length` characters. A character is named by its first byte.
struct Sweep {
  ByteSet first, later;
  int64_t length;
  bool dead_beyond;  // Whether all longer such texts are dead.
  ByteSet others;    // The bytes outside `later` that may be live after such a text.
};

// Returns nothing where lower-case letters, which make up most tokens, are not all live.
std::optional<Sweep> find_sweep(const TextRule& rule, const TextPlace& place, int64_t horizon,
                                bool quoted);

}  // namespace constrain
