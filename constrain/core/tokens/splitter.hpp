// Cuts a text into as few tokens as possible.
#pragma once

#include "tokens/token_index.hpp"

namespace constrain {

// In a text to be cut, the place of a special token. No UTF-8 text has this byte.
constexpr char kMarkerPlace = '\xff';

class Splitter {
 public:
  explicit Splitter(const TokenIndex& index) : index_(index) {}

  // Returns the number of tokens, or `kUnbounded` if the vocabulary cannot spell the text.
  // `gaps` marks the offsets at which a space may be put in, for tokens that all begin with one.
  int64_t count(std::string_view text, const std::vector<bool>& gaps = {}, bool first = false);
  // The tokens of the text that was last counted, with `markers` in their places in turn.
  std::vector<Token> tokens(const std::vector<Token>& markers) const;

 private:
  struct Cut {
    int64_t count;
    Token token;
    size_t rest;  // The bytes left after the token.
  };
  Cut best_cut(const Trie& trie, size_t rest, bool gap) const;

  const TokenIndex& index_;
  // cuts_[n] is the best way to write the last n bytes. The texts that one mask asks about mostly
  // end alike, so the cuts of the shared ending are kept.
  std::string text_;
  std::vector<Cut> cuts_{{0, 0, 0}};
  Cut start_{};
};

}  // namespace constrain
