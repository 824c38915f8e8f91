// A centred, row-major copy of a matrix, for the general products.
//
// The heaviest row is subtracted first and the mean of what is left second. So a column such as
// 1e6 ± 1 loses no digits, and a constant one becomes exactly 0.
#pragma once

#include <vector>

#include "core/views.hpp"

namespace stablefit {

// π = w / Σw.
template <class T>
std::vector<T> shares_of(const T* weights, Index count);

template <class T>
class Centring {
 public:
  // Rows with a share of 0 come out as zeros, however large they are, unless `keeps_all_rows`.
  Centring(Matrix<const T> x, const T* shares, bool keeps_all_rows);

  // Both scale by powers of two, so that products of the copy neither overflow nor vanish.
  void scale_each_column();
  void scale_all_columns_alike();
  // What 1 in the copy stands for in x.
  double unit(Index column) const { return 1.0 / scales_[column]; }

  // Writes out.rows rows, from `first` on, and adds their part of the copy's variances.
  void write(Index first, Matrix<T> out, T* variances = nullptr) const;

 private:
  T row_factor(Index row) const { return keeps_all_rows_ || shares_[row] != 0 ? 1 : 0; }

  Matrix<const T> x_;
  const T* shares_;
  bool keeps_all_rows_;
  std::vector<T> origin_, mean_, reach_, scales_;
};

}  // namespace stablefit
