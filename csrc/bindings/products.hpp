// The bindings of the kernels that are built on general products.
#pragma once

#include <pybind11/pybind11.h>

namespace stablefit {

void bind_products(pybind11::module_& module);

}  // namespace stablefit
