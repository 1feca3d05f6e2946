// Finds an ending for a document, by making moves through the automaton itself.
//
// An ending is the proof that a state is no dead end, where stepping alone cannot tell: under a
// token limit, with a vocabulary that lacks characters, and where items or keys may run out. The
// planner is deterministic, so a mask and `accept` reach the same verdict on each token.
#pragma once

#include <unordered_map>
#include <unordered_set>

#include "automaton/moves.hpp"
#include "tokens/splitter.hpp"

namespace constrain {

struct Ending {
  enum class Status : uint8_t { kFound, kNone, kTooLong, kAbandoned };
  Status status;
  std::string text;
};

class Planner {
 public:
  // With no budget and a vocabulary that can spell everything, an ending need only reach an
  // unguarded state, unless `to_the_end` is set.
  Planner(const Stepper& stepper, int64_t budget, bool to_the_end = false);

  // For a caller that wants no tokens. Any ending within the budget will then do, and where only
  // liveness is asked, like states share a search.
  void give_verdicts_only() { verdicts_only_ = true; }

  // The number of tokens of the ending, or `kUnbounded` if none was found.
  int64_t distance(const State& state, bool first = false);
  // No further digits of the open number make `distance` more than this. It may be `kUnbounded`.
  int64_t distance_bound_in_number(const State& state);
  // The tokens of the ending that `distance` last found.
  std::vector<Token> tokens(const State& state, bool first = false);

  // The ending of a state in which no string or number is open.
  const Ending& search(const State& state);
  // The tokens of `scalar`, which closes a string or number, and then `rest`.
  int64_t count(std::string_view scalar, std::string_view rest, bool gap, bool first = false);
  // Whether some search was cut off because its ending could not fit the budget.
  bool cut_short() const { return cut_short_; }
  int64_t moves_made() const { return moves_made_; }
  // All its work so far, in the steps of `Effort`.
  int64_t steps() const { return steps_; }

 private:
  struct Known {
    std::shared_ptr<const Frame> frame;  // Keeps the addresses in the key from being reused.
    std::shared_ptr<const std::string> text;
    size_t offset;
  };
  // The ending after any number that is new, and that it does not write itself.
  struct AfterNumber {
    std::shared_ptr<const Frame> frame;
    const Ending* ending;
    std::unordered_set<std::string> written;
  };
  static Key key_of(const Frame& frame);
  Key key_of(const State& state) const;
  Ending search_afresh(const State& state);
  // Appends the move's bytes to `scalar`, and returns the ending after it.
  const Ending& search_after(const State& state, const Move& move, std::string& scalar);
  const AfterNumber& after_new_number(const State& state, int32_t shape);

  const Stepper& stepper_;
  Moves moves_;
  Splitter splitter_;
  bool to_the_end_;
  int64_t budget_, longest_;
  int64_t moves_made_ = 0, steps_ = 0;
  bool cut_short_ = false, verdicts_only_ = false;
  std::string best_scalar_, best_rest_;
  // The states of one mask soon meet, so each remembers the ending after a value.
  std::unordered_map<Key, Known, Key::Hash> known_;
  std::unordered_map<Key, std::pair<std::shared_ptr<const Frame>, Ending>, Key::Hash> searched_;
  std::map<std::pair<const Frame*, int32_t>, AfterNumber> after_numbers_;
};

}  // namespace constrain
