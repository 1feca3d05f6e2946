// The planner's next steps towards the end of a container, most promising first.
#pragma once

#include "json/fresh_values.hpp"

namespace constrain {

struct Move {
  enum class Action : uint8_t { kWrite, kEndScalar, kChooseThread, kBeginItem, kBeginValue };
  Action action;
  std::string bytes;   // What it writes; for `kEndScalar`, without the closing quote.
  int32_t choice = 0;  // A thread, a shape or a scanner.
};

class Moves {
 public:
  explicit Moves(const Stepper& stepper)
      : stepper_(stepper), tables_(stepper.tables), fresh_(stepper) {}

  // Up to `wanted` moves for each choice that has many. The first does not depend on `wanted`.
  std::vector<Move> from(const State& state, size_t wanted) const;
  // The same for one reading of the current string or number.
  std::vector<Move> scalar_endings(const State& state, int32_t scanner, size_t wanted) const;
  // Makes the move and appends its bytes to `text`. Returns false if the automaton refuses it.
  bool apply(State& state, const Move& move, std::string& text) const;

  // Call this before going on from a state other than the result of the last move.
  void rewind() const { fresh_.rewind(); }

 private:
  using Ranked = std::vector<std::pair<int64_t, Move>>;

  void rank_endings(const State& state, int32_t scanner, size_t wanted, Ranked& ranked) const;
  bool rank_new_scalar(const State& state, int32_t scanner, size_t wanted, Ranked& ranked) const;
  void rank_words(const State& state, int32_t scanner, size_t wanted, Ranked& ranked) const;
  std::optional<int64_t> rank_member(const State& state, const Scanner& scanner,
                                     const Member& member, bool required) const;
  int64_t cost(const Member& member, int32_t room) const;
  int64_t remaining_cost(const State& state, const Thread& thread) const;
  bool worth_another_member(const State& state) const;
  bool in_unique_array(const State& state) const;

  const Stepper& stepper_;
  const Tables& tables_;
  mutable FreshValues fresh_;
};

}  // namespace constrain
