// The cheapest ending writes `0`, `""` and the shortest enum member, which look like answers. A
// reserve is how many tokens more it takes to let the model choose those values freely.
#pragma once

#include "json/members.hpp"

namespace constrain {

// The shapes must have their prices.
void find_reserves(Tables& tables, const Speller& speller, Counter& counter);

}  // namespace constrain
