// An upper bound on the cost of a state that needs no search, in a few additions.
//
// Each frame already holds what closing it and those below takes. That leaves the value under way,
// which is counted at a token a byte where nothing better is at hand. `Endings` counts the same
// ending closely, and is only asked where this bound does not fit.
#pragma once

#include "json/stepper.hpp"

namespace constrain {

// Whether a bound holds. Otherwise an ending has to be searched for, or written out.
inline bool is_plain(const Stepper& stepper, const State& state) {
  return stepper.speller.is_spellable() && !state.needs_search();
}

Cost bound_of(const Stepper& stepper, const State& state);
// The quick answer to whether a state fits. Without one, `Endings::judge` has to be asked.
inline std::optional<Cost> bound_within(const Stepper& stepper, const State& state, Budget budget) {
  if (!is_plain(stepper, state)) return std::nullopt;
  const Cost bound = bound_of(stepper, state);
  return budget.covers(bound) ? std::optional(bound) : std::nullopt;
}

// For one reading of an open string by a rule. It also holds after any token that stays within it.
Cost bound_in_string(const Stepper& stepper, const State& state, const Scanner& scanner);
// The part of that which is for the string's missing length, of which a mask's key knows little.
int64_t missing_length_tokens(const Stepper& stepper, const State& state, const Scanner& scanner);

// Calls `visit(rank, bound)` for each word that the open string may still be, until it says true.
bool any_word_bound(const Stepper& stepper, const State& state, const Scanner& scanner,
                    const std::function<bool(uint32_t, Cost)>& visit);

// Whether a set's next item has to be chosen among the scalars that it does not have yet.
inline bool awaits_unused_scalar(const Tables& tables, const State& state) {
  return state.phase == Phase::kValue && state.must_differ() &&
         state.frame->count > tables.shapes[state.frame->threads[0].shape].minimum;
}

}  // namespace constrain
