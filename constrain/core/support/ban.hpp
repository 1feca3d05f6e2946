// Why a token may not come next.
#pragma once

#include <cstdint>

namespace constrain {

// Any reason but `kGrammar` stops a text that the schema itself might have taken.
enum class Ban : uint8_t {
  kNone,
  kGrammar,
  kValue,     // The grammar too, where the token would have begun a value or gone on with one.
  kLimit,     // No ending would fit the tokens that are left.
  kReserve,   // One would, but it leaves too few for the later values.
  kDigits,    // The cap on the digits before a number's point.
  kFraction,  // The cap on those after it.
  kDepth,     // The cap on nesting.
  kWork       // The mask may lack valid tokens, since its work ran out or a search gave up.
};

}  // namespace constrain
