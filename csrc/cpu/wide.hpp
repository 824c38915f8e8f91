// Few rows and many columns. There the loss needs no (p, p) matrix.
#pragma once

#include <optional>

#include "core/buffer.hpp"
#include "cpu/decorrelation.hpp"

namespace stablefit {

// K = xxᵀ, (n, n).
template <class T>
class RowGram {
 public:
  explicit RowGram(Matrix<const T> x);
  const T* row(Index i) const { return &values_[i * size_]; }

 private:
  Index size_;
  Buffer<T> values_;
};

// As `weighted_cov`. Does nothing, and returns false, where a sweep is faster.
template <class T, class Out>
bool wide_cov(Matrix<const T> x, const T* weights, Out* cov);

// As `decorrelation`. Returns nothing where the tall form is faster or more accurate.
template <class T>
std::optional<double> wide_decorrelation(Matrix<const T> x, const T* weights, Pairs pairs,
                                         T* grad_w, T* grad_x);

}  // namespace stablefit
