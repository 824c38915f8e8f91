// The loss for few rows and many columns, with no (p, p) matrix.
#pragma once

#include <optional>
#include <vector>

#include "cpu/decorrelation.hpp"

namespace stablefit {

// K = xxᵀ, (n, n).
template <class T>
std::vector<double> row_gram(Matrix<const T> x);

// As `decorrelation`. Returns nothing where the tall form is faster or more accurate.
template <class T>
std::optional<double> wide_decorrelation(Matrix<const T> x, const T* weights, Pairs pairs,
                                         T* grad_w, T* grad_x);

}  // namespace stablefit
