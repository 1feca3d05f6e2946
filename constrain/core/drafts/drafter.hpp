// Guesses the next tokens of an output, for the model to check in one pass.
//
// Few tokens are forced, since whitespace and optional keys leave choices, but most are easy to
// guess: close this value, write the next declared key, space it as before, copy a word from the
// prompt. The guesses come in pieces, best first, and the machine picks the first that it takes. So
// nothing here has to understand a schema, and a wrong guess costs only time. Each kind of piece
// has a chance of being right, which follows its record.
#pragma once

#include "drafts/cutter.hpp"
#include "drafts/guesser.hpp"
#include "matching/matcher.hpp"

namespace constrain {

struct Draft {
  SmallVector<Token, 24> tokens;
  SmallVector<float, 24> chances;  // That the model chooses each token and all before it.
};

// What all drafters of one grammar know of it.
struct DraftGuide {
  std::shared_ptr<const Grammar> grammar;
  std::shared_ptr<const DeclaredKeys> keys;
  Cutter cutter;
  bool is_document;  // Whether an output is JSON from its first byte on.
};

class Drafter {
 public:
  // `habits` may be null. Drafters that share them belong to one thread.
  Drafter(std::shared_ptr<const DraftGuide> guide, std::string prompt,
          std::shared_ptr<Habits> habits);

  const Grammar& grammar() const { return *guide_->grammar; }
  size_t count() const { return count_; }
  void accept(Token token);
  // Tokens that the matcher would accept. It has to have taken the same ones as this drafter.
  Draft draft(const Matcher& matcher, size_t most, float least_chance);

 private:
  struct Piece {
    size_t end;  // In `expected_`.
    GuessKind kind;
    float chance;  // Of it and all before it.
  };
  class Chooser;

  void score(std::string_view written);

  std::shared_ptr<const DraftGuide> guide_;
  std::string text_;  // The prompt and the output. While it drafts, the guesses follow.
  Guesser guesser_;
  Cursor cursor_;
  size_t count_ = 0, last_token_size_ = 0;
  // The last draft, and how far the output has followed it.
  std::string expected_;
  SmallVector<Piece, 16> pieces_;
  size_t followed_ = 0, scored_ = 0;
};

}  // namespace constrain
