// Searches for a way on from a state that arithmetic cannot vouch for: within an item that may
// equal an earlier one, or in a container that needs members which may not exist.
//
// It makes moves through the transition function, most promising first, and goes back when one
// fails. It stops at the first state from which arithmetic can take over. It is deterministic and
// knows no token limit, so a mask and `accept` reach the same verdict on each token.
#pragma once

#include "json/moves.hpp"

namespace constrain {

struct Search {
  enum class Status : uint8_t { kFound, kNone, kAbandoned };
  Status status;
  std::string text = "";
  State stop = {};  // Where the text leads.
};

class Planner {
 public:
  // `to_the_end` makes it write the whole document, for shapes that have no price yet.
  Planner(const Stepper& stepper, bool to_the_end)
      : tables_(stepper.tables), moves_(stepper), to_the_end_(to_the_end) {}

  // How many values a choice may have to try before one is new.
  static size_t tries_at(const State& state);

  // From a state in which no string or number is open.
  const Search& search(const State& state);
  const Moves& moves() const { return moves_; }
  int64_t moves_made() const { return moves_made_; }
  // All its work so far, in the steps of `Effort`. Past the limit, every search is abandoned.
  int64_t steps() const { return steps_; }
  void spend(int64_t steps) { steps_ += steps; }
  void limit_steps(int64_t most) { most_steps_ = most; }
  // Whether some search ended without an answer.
  bool gave_up() const { return gave_up_; }

 private:
  Search search_afresh(const State& state);

  const Tables& tables_;
  Moves moves_;
  bool to_the_end_, gave_up_ = false;
  int64_t moves_made_ = 0, steps_ = 0, most_steps_ = kUnbounded;
  // Each frame is held so that the addresses in its key are not used again.
  std::unordered_map<Key, std::pair<std::shared_ptr<const Frame>, Search>, Key::Hash> searched_;
};

}  // namespace constrain
