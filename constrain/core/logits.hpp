// Bitmasks onto logits in host memory.
#pragma once

#include <nanobind/nanobind.h>

namespace constrain {

// Defines `mask_logits(logits, mask, rows=None, simd=True)`, which writes minus infinity over each
// logit whose bit is clear or lies past the mask's width. It honours any strides of the logits.
// Also defines `MaskSlots`, for logits on other devices.
void bind_logits(nanobind::module_& module);

}  // namespace constrain
