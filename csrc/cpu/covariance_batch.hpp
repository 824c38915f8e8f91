// The covariances of a stack of matrices.
#pragma once

#include "core/views.hpp"

namespace stablefit {

template <class T>
struct Weighting {
  const T* weights;       // a row for each matrix, or one for all
  const double* factors;  // likewise
  bool per_matrix;
};

// `weighted_cov` of each matrix of x or, unless y is null, `cross_cov` with each matrix of y.
template <class T, class Out>
void batch_cov(Stack<const T> x, const Stack<const T>* y, Weighting<T> weighting, Out* cov);

}  // namespace stablefit
