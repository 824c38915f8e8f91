// The passes of passes.hpp, on rows in which most columns are mostly 0: a category's levels, or a
// sparse matrix. A row costs the square of its stored values, and not of all its columns.
#pragma once

#include <cstdint>

#include "cpu/passes.hpp"

namespace stablefit {

template <class T>
struct SparseRows {
  Matrix<const T> dense;          // may have no columns
  const std::int64_t* positions;  // of the dense columns among all
  // The other columns, by rows: row i has the entries from starts[i] up to starts[i + 1].
  const std::int64_t* starts;
  const std::int32_t* columns;
  const T* values;
};

template <class T>
void weighted_moments(const SparseRows<T>& x, const T* weights, const FeatureMap<T>& map,
                      double* moments);

template <class T>
void row_scores(const SparseRows<T>& x, const FeatureMap<T>& map, const double* form, T* scores);

template <class T>
WeightSums dual_pass(const SparseRows<T>& x, const T* base, const FeatureMap<T>& map, Form form,
                     WeightRule rule, double* moments, double* slope_moments);

}  // namespace stablefit
