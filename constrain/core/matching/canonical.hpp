// Finds the tokens that the tokenizer would never begin with here.
//
// A mask allows every way to spell a valid text. A model that did not expect the key `type` then
// writes `t`, `yp` and `e`, since those also begin the words that it did expect. It has never read
// the word in that form, and goes on badly. One that wanted to say "nice" gets `n`, and so the
// label `negative`.
//
// Where only a few words can come next, each is followed to its end, which makes a *branch*. A
// token that stops within branches is *odd* if the tokenizer begins none of them with it. Each
// branch keeps its own first token, so spellings are ruled out, and never a text.
#pragma once

#include "matching/matcher.hpp"

namespace constrain {

struct OddTokens {
  // These decide nothing: they stop within forced text, or are a lone space.
  std::vector<Token> needless;
  // These choose among values, which the model may mean to do.
  std::vector<Token> deciding;
  std::vector<Token> own;  // The tokenizer's choices in their place.
  // Some of those that begin a value, each with a token that differs only in its case.
  std::vector<std::pair<Token, Token>> other_cases;

  // A mask may lack one of `own` near a limit, and then needs the others.
  bool can_be_spared(const uint32_t* words) const {
    return std::all_of(own.begin(), own.end(), [&](Token token) { return has_bit(words, token); });
  }
};

// Asking the tokenizer is left to the caller, since that takes the GIL.
class Branches {
 public:
  struct Branch {
    std::string text;
    bool is_open;                   // What comes next may be a part of its last word.
    std::vector<Token> beginnings;  // Those that stop within it.
  };

  // `first` is for the start of the output.
  Branches(const Grammar& grammar, const MachineState& state, bool first);

  const std::vector<Branch>& all() const { return branches_; }
  // `cuts` has the tokens of each branch, or none where the tokenizer cannot tell.
  OddTokens odd_tokens(const std::vector<std::vector<Token>>& cuts) const;

 private:
  using Steps = std::vector<std::pair<char, StatePointer>>;

  // `node` is the trie's for `text_`, or the last one on the way. False if there is too much.
  bool follow(const MachineState& state, uint32_t node, bool has_chosen);
  // None if more than `most` bytes can come next.
  Steps steps(const MachineState& state, const ByteSet& candidates, size_t most);

  const Machine& machine_;
  const Trie& trie_;
  const TokenIndex& index_;
  const bool is_first_, is_at_value_;
  std::string text_;
  std::vector<Token> beginnings_, undeciding_, kept_;
  std::vector<Branch> branches_;
  size_t trials_ = 0;
};

}  // namespace constrain
