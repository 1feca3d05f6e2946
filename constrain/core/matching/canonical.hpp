// Finds the tokens that the tokenizer would never begin with here.
//
// A mask allows every way to spell a valid text. A model that did not expect the key `type` then
// writes `t`, `yp` and `e`, since those also begin the words that it did expect. One that expected
// a number writes the space before it alone, and has to open a string without its space. It has
// never read either, and goes on badly.
//
// So two kinds of token are *odd*, unless the tokenizer begins with them: one that stops within
// forced text, and a lone space. Any other token may stand for a choice, which is the model's.
#pragma once

#include "matching/matcher.hpp"

namespace constrain {

struct OddTokens {
  std::vector<Token> odd;
  std::vector<Token> own;  // The tokenizer's choices in their place.

  // It leaves the mask alone if that lacks one of `own`, as it may near a limit.
  void remove_from(uint32_t* words) const;
};

// The tokens that may be odd, and the texts that they can lead to. Asking the tokenizer about those
// is left to the caller, since that takes the GIL.
class Suspects {
 public:
  struct Text {
    std::string bytes;
    bool is_open;  // What comes next may be a part of its last word.
  };

  // `first` is for the start of the output.
  Suspects(const Grammar& grammar, const StatePointer& state, bool first);

  const std::vector<Text>& texts() const { return texts_; }
  // `cuts` has the tokens of each text, or none where the tokenizer cannot tell.
  OddTokens judge(const std::vector<std::vector<Token>>& cuts) const;

 private:
  std::vector<Token> tokens_;
  std::vector<Text> texts_;
};

}  // namespace constrain
