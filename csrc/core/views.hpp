// Non-owning views. Plain aggregates, so that code compiled for any instruction set can share them.
#pragma once

#include <cstddef>

namespace stablefit {

using Index = std::ptrdiff_t;

// Strides count elements, and may be zero or negative.
template <class T>
struct Matrix {
  T* data;
  Index rows;
  Index columns;
  Index row_stride;
  Index column_stride;
};

template <class T>
static constexpr Matrix<T> transposed(Matrix<T> x) {
  return {x.data, x.columns, x.rows, x.column_stride, x.row_stride};
}

// Up to `count` rows from `first` on.
template <class T>
static constexpr Matrix<T> slice(Matrix<T> x, Index first, Index count) {
  if (first >= x.rows) return {};
  x.data += first * x.row_stride;
  x.rows = count < x.rows - first ? count : x.rows - first;
  return x;
}

template <class T>
static constexpr Matrix<T> column_slice(Matrix<T> x, Index first, Index count) {
  return transposed(slice(transposed(x), first, count));
}

static constexpr Index ceil_div(Index value, Index step) { return (value + step - 1) / step; }
static constexpr Index round_up(Index value, Index step) { return ceil_div(value, step) * step; }

}  // namespace stablefit
