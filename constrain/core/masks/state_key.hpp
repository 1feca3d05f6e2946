// Which states share a mask.
#pragma once

#include "automaton/stepper.hpp"

namespace constrain {

// Adds all that the state's mask depends on, or returns false if that includes the keys or items
// seen so far. Without `planned`, that is only what one token can reach; with it, all that an
// ending can.
bool describe_state(const Stepper& stepper, const State& state, bool planned, Key& key);

// Adds what `describe_state` leaves out that decides which masks come later: the whole stack and
// the exact counts that some bound applies to.
void describe_counters(const Stepper& stepper, const State& state, Key& key);

// No token leads from this state to one whose ending takes more tokens than this. It may be
// `kUnbounded`, and is cheap rather than tight: while a token limit is above it, nothing is
// planned.
int64_t ending_bound(const Stepper& stepper, const State& state);

}  // namespace constrain
