// Tables that let an array count the items that it still needs, instead of searching for them.
#pragma once

#include "json/stepper.hpp"

namespace constrain {

// The cheapest scalars that fill a set, or null if too few were found. `is_exhaustive` is cleared
// if there may be more. It also sets the shape's witness.
std::unique_ptr<const Pool> pool_of_scalars(const Stepper& stepper, Counter& counter, Shape& shape,
                                            bool& is_exhaustive);
// The items of the value that a search found.
std::unique_ptr<const Pool> pool_of_witness(const Stepper& stepper, Counter& counter,
                                            int32_t shape);

// Fills in the covers of an array with quotas, unless they would be too many.
void find_covers(const Tables& tables, Shape& shape);

}  // namespace constrain
