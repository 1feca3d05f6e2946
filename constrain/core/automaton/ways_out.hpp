// The cheapest way from each state of an outline to the end of the output.
#pragma once

#include "automaton/stepper.hpp"

namespace constrain {

// Fills in the tables' `ways_out` and `outline_slack`. The shapes must have settled.
void find_ways_out(Tables& tables, const Stepper& stepper);

}  // namespace constrain
