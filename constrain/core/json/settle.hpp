// Works out which shapes have a value at all, how deep it nests and how many tokens it takes.
#pragma once

#include "json/tables.hpp"
#include "tokens/token_index.hpp"

namespace constrain {

// The tables must have their survey.
void settle(Tables& tables, const TokenIndex& index);

}  // namespace constrain
