// The loss for few rows and many columns, with no (p, p) matrix.
#pragma once

#include <optional>

#include "core/buffer.hpp"
#include "cpu/decorrelation.hpp"

namespace stablefit {

// K = xxᵀ, (n, n).
class RowGram {
 public:
  template <class T>
  explicit RowGram(Matrix<const T> x);
  const double* row(Index i) const { return &moments_[(i + 1) * size_ + 1]; }

 private:
  Index size_;
  Buffer<double> moments_;
};

// As `decorrelation`. Returns nothing where the tall form is faster or more accurate.
template <class T>
std::optional<double> wide_decorrelation(Matrix<const T> x, const T* weights, Pairs pairs,
                                         T* grad_w, T* grad_x);

}  // namespace stablefit
