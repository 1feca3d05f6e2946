// Works out which shapes have a value at all, how deep it nests and how many bytes it takes.
#pragma once

#include "automaton/tables.hpp"
#include "tokens/token_index.hpp"

namespace constrain {

void settle(Tables& tables, const TokenIndex& index);

}  // namespace constrain
