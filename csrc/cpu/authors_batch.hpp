// StableNet's step for one batch, by the procedure of its authors' released code.
#pragma once

#include <vector>

#include "core/descent.hpp"
#include "core/views.hpp"

namespace stablefit {

struct Logits {
  std::vector<double> logits;  // of the batch's rows
  Values values;               // the loss in the first step and in the last
};

// Descends on the logits of the first `batch` rows of x, which start at 1. The other rows are the
// memory, and keep `memory_logits`. Step t uses frequencies[t] for all columns, and row t of
// `phases`. x is finite, and the values of a row are neighbours in memory, as are those of phases.
template <class T>
Logits authors_batch(Matrix<const T> x, Index batch, const double* memory_logits,
                     const T* frequencies, Matrix<const T> phases);

}  // namespace stablefit
