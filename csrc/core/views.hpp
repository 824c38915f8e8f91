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

// Two matrices with the same rows, which are read as one. `left` may have no columns.
template <class T>
struct SideBySide {
  Matrix<T> left;
  Matrix<T> right;
};

// Matrices of one shape, `stride` elements apart.
template <class T>
struct Stack {
  Matrix<T> first;
  Index count;
  Index stride;
};

template <class T>
static constexpr Matrix<T> matrix_of(Stack<T> stack, Index i) {
  stack.first.data += i * stack.stride;
  return stack.first;
}

template <class T>
static constexpr T& at(Matrix<T> x, Index row, Index column) {
  return x.data[row * x.row_stride + column * x.column_stride];
}

template <class T>
static constexpr Matrix<const T> read_only(Matrix<T> x) {
  return {x.data, x.rows, x.columns, x.row_stride, x.column_stride};
}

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
static constexpr SideBySide<T> slice(SideBySide<T> x, Index first, Index count) {
  return {slice(x.left, first, count), slice(x.right, first, count)};
}

template <class T>
static constexpr Matrix<T> column_slice(Matrix<T> x, Index first, Index count) {
  return transposed(slice(transposed(x), first, count));
}

static constexpr Index ceil_div(Index value, Index step) { return (value + step - 1) / step; }
static constexpr Index round_up(Index value, Index step) { return ceil_div(value, step) * step; }

}  // namespace stablefit
