// Covariances from a centred copy and a general product. They suit matrices with few rows for their
// columns, where a sweep would spend its time on the totals, and two different matrices.
#pragma once

#include "core/views.hpp"

namespace stablefit {

// As `weighted_cov`. Does nothing, and returns false, where a sweep is faster.
template <class T, class Out>
bool wide_cov(Matrix<const T> x, const T* weights, double factor, Out* cov);

// cov = factor · Σ πᵢ (xᵢ - μ)(yᵢ - ν)ᵀ, row-major.
template <class T, class Out>
void cross_cov(Matrix<const T> x, Matrix<const T> y, const T* weights, double factor, Out* cov);

}  // namespace stablefit
