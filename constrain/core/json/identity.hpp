// Which states are alike. A key holds all that its use depends on and as little else as it can, so
// that many states share a mask: a count is clipped to what one token can change, and a frame is
// left out if no token can close those above it.
#pragma once

#include "json/stepper.hpp"

namespace constrain {

// Returns false if the key would have to hold the keys or items seen so far.
bool describe_state(const Stepper& stepper, const State& state, Detail detail, Key& key);

// For a state with no open string or number. It names memories and lower frames by their address,
// so it holds only while the state's frame lives.
Key identity_of(const Tables& tables, const State& state);

}  // namespace constrain
