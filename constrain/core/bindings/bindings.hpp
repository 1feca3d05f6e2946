// The parts of the Python module. `_native.pyi` describes them.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

namespace constrain {

namespace nb = nanobind;
using namespace nb::literals;
using WithoutGil = nb::call_guard<nb::gil_scoped_release>;

// The core holds its own references to what Python hands it. A plain shared pointer from nanobind
// would hold the Python object instead, and need the GIL to let go of it.
template <typename Value>
struct Shared {
  std::shared_ptr<Value> value;
};

void bind_scalars(nb::module_& module);
void bind_grammar(nb::module_& module);
void bind_json(nb::module_& module);
void bind_styled(nb::module_& module);
void bind_context_free(nb::module_& module);
void bind_matcher(nb::module_& module);
void bind_drafts(nb::module_& module);
void bind_logits(nb::module_& module);

}  // namespace constrain
