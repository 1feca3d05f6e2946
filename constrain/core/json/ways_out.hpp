// The cheapest way from each state of an outline to the end of the output.
#pragma once

#include "json/closer.hpp"

namespace constrain {

// Fills in the tables' `ways_out`. The shapes must have their prices and reserves.
void find_ways_out(Tables& tables, const TokenIndex& index, Closer& closer);

}  // namespace constrain
