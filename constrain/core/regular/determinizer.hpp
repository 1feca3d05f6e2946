// From an expression to an automaton, for patterns and for the terminals of grammars.
#pragma once

#include "regular/network.hpp"

namespace constrain::regular {

// Which of the texts that an expression matches from their start to their end are wanted.
enum class Matches : uint8_t {
  kAll,
  kShortest,  // Those that no other one begins.
  // Those that a backtracking engine's first match covers: `".*?"` has `"a"`, and not `"a"b"`.
  kFirst,
};

// `subject` is for the `LimitError`, as for `Effort`.
Dfa determinize(const Expressions& expressions, int32_t body, Matches matches, const char* subject,
                int64_t max_states);

}  // namespace constrain::regular
