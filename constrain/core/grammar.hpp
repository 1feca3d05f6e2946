// Tables bound to a vocabulary, with the masks of the states met so far. Threads share it freely.
#pragma once

#include <atomic>

#include "masks/builder.hpp"

namespace constrain {

class Grammar {
 public:
  Grammar(Tables tables, std::shared_ptr<Lexicon> lexicon);

  const Tables& tables() const { return tables_; }
  const TokenIndex& index() const { return lexicon_->index; }
  const Stepper& stepper() const { return stepper_; }
  const State& start() const { return start_; }
  // The bytes that the stepper reads for a token, if it is text or one of the markers.
  std::optional<std::string_view> text(Token token, bool first) const;
  // Whether it takes a plan to know that this vocabulary can write any document.
  bool needs_plan() const { return !tables_.spellable || index().first_differs(); }

  // `budget` is how many tokens may follow the next one, and `first` is for the first token.
  // Fills the key, which is left empty where masks are not cached, and returns any mask it has.
  std::shared_ptr<const Mask> known_mask(const State& state, int64_t budget, bool first,
                                         Key& key) const;
  // Returns whether the mask is whole. It always is with `whole`.
  bool compute_mask(const State& state, int64_t budget, bool first, const Key& key, uint32_t* words,
                    bool whole = false) const;
  int64_t masks_computed() const { return masks_computed_; }

  // Computes the masks of all states, breadth first. Returns whether all are now in the cache.
  bool precompute() const;

 private:
  void store(const Key& key, int64_t budget, const std::shared_ptr<const Mask>& mask) const;
  void describe(const State& state, int64_t budget, bool first, Key& key) const;

  std::shared_ptr<Lexicon> lexicon_;
  Tables tables_;
  Stepper stepper_;
  State start_;
  mutable Cache masks_;
  mutable std::atomic<int64_t> masks_computed_{0};
};

}  // namespace constrain
