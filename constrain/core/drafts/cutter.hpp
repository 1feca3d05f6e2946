// Cuts a guess into the tokens that the model would most likely write.
//
// Asking the tokenizer would take longer than all the rest of a draft. Nearly every tokenizer first
// parts a text into words, numbers, marks and blanks. Within a part it then joins neighbours, in an
// order that the ids of its tokens follow. This does the same, and a rare miss costs only time.
#pragma once

#include "support/small_vector.hpp"
#include "tokens/markers.hpp"

namespace constrain {

struct CutToken {
  Token token;
  uint32_t end;  // In the text.
};
using CutText = SmallVector<CutToken, 32>;

struct Cutter {
  const Trie& trie;
  Markers markers;
  bool parts_indents;  // Whether the last space of an indent goes with what follows it.

  // It stops once it has `most` tokens, or at text that the vocabulary cannot spell.
  CutText cut(std::string_view text, size_t most) const;
};

}  // namespace constrain
