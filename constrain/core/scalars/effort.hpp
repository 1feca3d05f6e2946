// Counts the work of building one automaton or rule, and stops a build that takes too long.
#pragma once

#include "support/basics.hpp"

namespace constrain {

// A step is some tens of nanoseconds and keeps a few bytes. Steps are counted, and not seconds, so
// that a schema has the same fate on every machine. Callers weigh what they do against that: an
// allocation or a lookup in a hash table is several steps, and a plain pass over an array takes
// several entries in one.
class Effort {
 public:
  // Ordinary automata take fewer, so they reach the limit by their size and not by their work.
  static constexpr int64_t kStepsPerState = 400;

  // `subject` begins the message of the `LimitError`.
  Effort(const char* subject, int64_t max_states) : subject_(subject), max_states_(max_states) {}

  int64_t spent() const { return spent_; }
  void spend(size_t steps) {
    spent_ += static_cast<int64_t>(steps);
    if (spent_ > most_) fail();
  }
  [[noreturn]] void fail() const {
    throw LimitError(std::string(subject_) + " larger than Limits.pattern_states (" +
                     std::to_string(max_states_) + ") allows");
  }

 private:
  const char* subject_;
  int64_t max_states_, most_ = times(max_states_, kStepsPerState), spent_ = 0;
};

}  // namespace constrain
