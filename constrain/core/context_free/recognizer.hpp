// Reads one text through a grammar's lexer and parser, for final validation of a grammar that is
// too ambiguous for the parser in Python.
//
// The masks drop parses when there are too many, and which ones depends on how the text was cut
// into tokens. This drops none, so it takes whatever they allowed. It has tables of its own, and so
// holds up no request.
#pragma once

#include "context_free/machine.hpp"

namespace constrain::context_free {

class Recognizer {
 public:
  // `prefix` is a terminal that the text comes after, such as reasoning.
  Recognizer(std::shared_ptr<const ContextFreeMachine> machine, std::optional<int32_t> prefix);

  std::vector<int32_t> expected_tokens() { return stepper_.expected_tokens(readings_); }
  // Says that the next so many characters are the text of a token of that terminal.
  void note_token(int32_t terminal, size_t characters);
  // Returns whether some parse is left.
  bool read(char32_t character);
  bool is_complete() { return stepper_.is_complete(readings_); }
  size_t bytes() const { return stepper_.bytes(); }

 private:
  void unite_rows();

  std::shared_ptr<const ContextFreeMachine> machine_;
  Stepper stepper_;
  Readings readings_;
  size_t offset_ = 0;
  std::multimap<size_t, int32_t> rows_after_tokens_;  // By the offset at which the token ends.
};

}  // namespace constrain::context_free
