// Whether a cap of ours refused a byte, and not the schema.
#pragma once

#include "json/stepper.hpp"
#include "support/ban.hpp"

namespace constrain {

// It errs towards blaming a cap, since a value that one has shaped must not go unreported.
Ban why_refused(const Tables& tables, const State& state, uint8_t byte);
// Whether the byte would only have been punctuation, or more words, after a whole bare text.
bool ends_bare_text(const Stepper& stepper, const State& state, uint8_t byte);

}  // namespace constrain
