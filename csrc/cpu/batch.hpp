// StableNet's whole step for one batch, in one call.
#pragma once

#include <vector>

#include "core/descent.hpp"
#include "cpu/rff.hpp"

namespace stablefit {

struct Descent {
  std::vector<double> weights;
  Values values;
};

// Weighs the first `batch` rows of x. The others are the memory, and keep `memory_weights`.
//
// Columns are standardised, expanded into Fourier features z, and standardised again. The objective
// is the mean square of E[w z_j], and of E[w z_j z_k] over features of different columns.
// x and the spectrum are finite.
template <class T>
Descent weigh_batch(Matrix<const T> x, Index batch, const double* memory_weights,
                    Spectrum<T> spectrum, WeightLimits limits, int max_iter);

}  // namespace stablefit
