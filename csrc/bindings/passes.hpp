#pragma once

#include <pybind11/pybind11.h>

namespace stablefit {

// The weighers' passes over the rows, and their work on the weights.
void bind_passes(pybind11::module_& module);

}  // namespace stablefit
