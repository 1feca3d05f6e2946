// The host's side of a table of masks on a device: which mask lies in which slot.
#pragma once

#include <nanobind/nanobind.h>

namespace constrain {

// Defines `MaskSlots(known)`, where `known` is an int32 matrix with one row for each slot.
// `place(mask, rows)` returns a slot for each of those rows, and the slots of `known` that it
// rewrote to make room, least recently used first. `clear()` forgets every mask.
void bind_mask_slots(nanobind::module_& module);

}  // namespace constrain
