// Whether a cap of ours refused a byte, and not the schema.
#pragma once

#include "json/state.hpp"
#include "support/ban.hpp"

namespace constrain {

// It errs towards blaming a cap, since a value that one has shaped must not go unreported.
Ban why_refused(const Tables& tables, const State& state, uint8_t byte);

}  // namespace constrain
