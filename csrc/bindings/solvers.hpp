// The bindings of the kernels behind HRM, the selection of columns and L-BFGS.
#pragma once

#include <pybind11/pybind11.h>

namespace stablefit {

void bind_solvers(pybind11::module_& module);

}  // namespace stablefit
