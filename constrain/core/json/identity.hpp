// Which states are alike. A key holds all that its use depends on and as little else as it can, so
// that many states share a mask: a count is clipped to what one token can change, and a frame is
// left out if no token can close those above it.
#pragma once

#include "json/stepper.hpp"

namespace constrain {

// Gives a *likeness* to each object whose declared keys no token reaches from before their comma.
// Within a value of such an object, a mask does not depend on which keys are left, but only on
// whether one must and one may follow. So `{"a":"x` and `{"a":"","b":"x` share it, as do all
// objects of the same likeness.
void find_likenesses(Tables& tables);
// The least headroom of the state's mask, which has to hold whichever keys are left.
int64_t headroom_for_next_key(const Tables& tables, const State& state);

// Returns false if the key would have to hold the keys or items seen so far.
bool describe_state(const Stepper& stepper, const State& state, Detail detail, Key& key);

// For a state with no open string or number. It names memories and lower frames by their address,
// so it holds only while the state's frame lives.
Key identity_of(const Tables& tables, const State& state);

}  // namespace constrain
