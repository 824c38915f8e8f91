// The loss from a centred copy and general products, in the cheaper of its (n, n) and (p, p) forms.
#pragma once

#include <optional>

#include "cpu/decorrelation.hpp"

namespace stablefit {

// As `decorrelation`. Returns nothing where a sweep over the rows is faster.
template <class T>
std::optional<double> wide_decorrelation(Matrix<const T> x, const T* weights, Pairs pairs,
                                         T* grad_w, T* grad_x);

}  // namespace stablefit
