// Matrix products, for shapes where the sweep's tiles do not pay: wide, square, or of two matrices.
//
// The sum runs in steps of a fixed length, in order, so results do not depend on the threads.
#pragma once

#include <functional>
#include <vector>

#include "core/buffer.hpp"

namespace stablefit {

template <class T>
struct Product {  // left · diag(weights) · right
  Matrix<const T> left;
  Matrix<const T> right;
  const T* weights = nullptr;  // null means ones
};

// Gets a finished block of the result while it is in cache, and its first row and column.
template <class T>
using Epilogue = std::function<void(Matrix<T>, Index, Index)>;

template <class T>
struct Term {              // values ∘ factors, with one factor for each column
  Matrix<const T> values;  // row-major
  const T* factors;
};

// Adds the terms to the result, and then scales its columns. Null scales mean ones.
template <class T>
Epilogue<T> add_and_scale(std::vector<Term<T>> terms, const T* scales);

// In all three, the values of a row of `out` are neighbours in memory.
template <class T>
void multiply(Product<T> product, Matrix<T> out, const Epilogue<T>& epilogue = {});

template <class T>
void multiply_add(Product<T> product, Matrix<T> out);

// out = x · diag(weights) · xᵀ. One triangle is computed, and copied to the other.
template <class T>
void gram(Matrix<const T> x, const T* weights, Matrix<T> out);

// The diagonal of leftᵀ · right, for row-major matrices.
template <class T>
void column_dots(Matrix<const T> left, Matrix<const T> right, T* out);

// An uninitialised row-major matrix. Its rows are an odd number of cache lines apart, so that a
// column uses every set of the cache.
template <class T>
class Workspace {
 public:
  Workspace(Index rows, Index columns)
      : rows_(rows), columns_(columns), stride_(stride_for(columns)), data_(rows * stride_) {}

  static Index stride_for(Index columns) { return (ceil_div(columns, kLine) | 1) * kLine; }

  Matrix<T> out() const { return {data_.data(), rows_, columns_, stride_, 1}; }
  Matrix<const T> in() const { return read_only(out()); }
  T* row(Index i) const { return data_.data() + i * stride_; }

 private:
  static constexpr Index kLine = 64 / sizeof(T);
  Index rows_, columns_, stride_;
  Buffer<T> data_;
};

}  // namespace stablefit
