// Loops along one long row, for wide matrices. The compiler vectorises those that sum nothing.
#pragma once

#include "cpu/simd/vector.hpp"

namespace stablefit {
namespace {

template <class T>
void add_deviations(const T* row, const T* origin, T weight, Index count, T* __restrict mean,
                    T* __restrict reach) {
  for (Index j = 0; j < count; ++j) {
    const T value = row[j] - origin[j], size = value < 0 ? -value : value, most = reach[j];
    reach[j] = size > most ? size : most;
    mean[j] += weight * value;
  }
}

template <class T>
void centre_row(const T* row, const T* origin, const T* mean, T scale, Index count, T* out) {
  for (Index j = 0; j < count; ++j) out[j] = (row[j] - origin[j] - mean[j]) * scale;
}

template <class T>
void add_products(T weight, const T* a, const T* b, Index count, T* __restrict out) {
  for (Index j = 0; j < count; ++j) out[j] += weight * a[j] * b[j];
}

template <class T>
double sum_of_products(const T* a, const T* b, const T* c, Index count) {
  Vec<T> sums[kDepth] = {};
  Index j = 0;
  while (j + kDepth * kLanes<T> <= count) {
    STABLEFIT_UNROLL
    for (int v = 0; v < kDepth; ++v, j += kLanes<T>)
      sums[v] += load(a + j) * load(b + j) * load(c + j);
  }
  double total = 0;
  for (; j < count; ++j) total += a[j] * b[j] * c[j];
  const Vec<T> sum = sums[0] + sums[1] + (sums[2] + sums[3]);
  for (int lane = 0; lane < kLanes<T>; ++lane) total += sum[lane];
  return total;
}

}  // namespace
}  // namespace stablefit
