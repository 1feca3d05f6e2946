// One request's way through a grammar.
#pragma once

#include "grammar.hpp"

namespace constrain {

class Matcher {
 public:
  // `limit` is the most tokens that the document may have, or `kUnbounded`.
  Matcher(std::shared_ptr<const Grammar> grammar, int64_t limit);

  const Grammar& grammar() const { return *grammar_; }
  // Accepted tokens, EOS included.
  int64_t position() const { return step_.position; }
  bool is_complete() const { return grammar_->stepper().is_complete(step_.state); }
  bool is_terminated() const { return step_.terminated; }
  // The tokens of the ending in hand. There is one at the start, if a limit or the vocabulary
  // calls for it and the planner finds one, and from then on wherever tokens are planned.
  std::optional<int64_t> planned_tokens() const;
  int64_t tokens_left() const { return limit_ == kUnbounded ? limit_ : limit_ - position(); }
  bool near_limit() const { return !is_terminated() && budget() != kUnbounded; }

  // Filling is split so that callers can release a lock around the slow half only. If `try_fill`
  // returns false, call `finish_fill` with the same key.
  bool try_fill(uint32_t* words, Key& key, bool limited = true) const;
  void finish_fill(uint32_t* words, const Key& key, bool limited = true);
  void fill(uint32_t* words, bool limited = true);
  // Takes over the partial mask, if any, that a copy in the same state has built.
  void learn_from(const Matcher& copy) {
    if (copy.partial_mask_ && copy.position() == position()) partial_mask_ = copy.partial_mask_;
  }

  // Whether `accept` may have to search, and so take long.
  bool plans() const { return plans(step_.state, budget()); }
  bool accept(int64_t token);
  void rollback(int64_t count);
  // The bytes that every ending begins with.
  std::string forced_bytes() const;
  // Whether some token that begins with `text`, and is longer, may come next.
  bool allows_longer_than(std::string_view text) const;

 private:
  using Plan = std::shared_ptr<const std::vector<Token>>;
  struct Step {
    State state;
    int64_t position = 0;
    bool terminated = false;
    // Tokens that are known to lead to an ending in time. The next of them is always allowed,
    // so a promise once made holds even if planning afresh would not find the way again.
    Plan plan;
    size_t followed = 0;

    bool has_plan() const { return plan && followed < plan->size(); }
  };

  // A rollback goes back to a checkpoint and takes the tokens since then again, so most tokens
  // allocate nothing. Checkpoints never change, so forks share them.
  static constexpr uint32_t kCheckpointTokens = 16;
  using Tokens = SmallVector<Token, kCheckpointTokens>;
  struct Checkpoint {
    ~Checkpoint();

    mutable std::shared_ptr<const Checkpoint> previous;
    Tokens since_previous;
    Step step;
  };
  void make_checkpoint();

  // How many tokens may follow the next one, or `kUnbounded` while that cannot matter.
  int64_t budget() const;
  bool plans(const State& state, int64_t budget) const {
    return budget != kUnbounded || !grammar_->tables().spellable || state.guarded();
  }
  Plan plan_from(const State& state, int64_t budget) const;
  void allow_planned(uint32_t* words) const;

  std::shared_ptr<const Grammar> grammar_;
  int64_t limit_;
  Step step_;
  std::shared_ptr<const Checkpoint> checkpoint_;
  Tokens since_checkpoint_;
  // This state's mask, if it left tokens out for lack of steps. `accept` then refuses them too.
  std::shared_ptr<const Bits> partial_mask_;
};

}  // namespace constrain
