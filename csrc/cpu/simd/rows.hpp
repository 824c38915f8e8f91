// Loops along one long row, for wide matrices. The compiler vectorises those that sum nothing.
#pragma once

#include "cpu/simd/vector.hpp"

namespace stablefit {
namespace {

template <class T>
void add_deviations(const T* row, const T* origin, T weight, T factor, Index count,
                    T* __restrict mean, T* __restrict reach) {
  for (Index j = 0; j < count; ++j) {
    const T value = row[j] - origin[j], size = factor * (value < 0 ? -value : value);
    const T most = reach[j];
    reach[j] = size > most ? size : most;
    mean[j] += weight * value;
  }
}

template <class T>
void centre_row(const T* row, const T* origin, const T* mean, T factor, const T* scales,
                Index count, T* __restrict out) {
  for (Index j = 0; j < count; ++j) out[j] = (row[j] - origin[j] - mean[j]) * factor * scales[j];
}

template <class T>
void scale_row(double factor, Index count, T* row) {
  for (Index j = 0; j < count; ++j) row[j] = static_cast<T>(row[j] * factor);
}

template <class T>
void scale_each(const T* factors, Index count, T* __restrict row) {
  for (Index j = 0; j < count; ++j) row[j] *= factors[j];
}

template <class T>
void add_products(T weight, const T* a, const T* b, Index count, T* __restrict out) {
  for (Index j = 0; j < count; ++j) out[j] += weight * a[j] * b[j];
}

template <class T>
STABLEFIT_INLINE Vec<double> load_doubles(const T* from) {
  if constexpr (sizeof(T) == 8) {
    return load(from);
  } else {
#if defined(__AVX512F__)
    return _mm512_maskz_cvtps_pd(0xff, _mm256_loadu_ps(from));
#elif defined(__AVX2__)
    return _mm256_cvtps_pd(_mm_loadu_ps(from));
#else
    return Vec<double>{from[0], from[1]};
#endif
  }
}

template <class T>
double sum_of_products(const T* a, const T* b, const T* c, Index count) {
  Vec<double> sums[kDepth] = {};
  Index j = 0;
  while (j + kDepth * kLanes<double> <= count) {
    STABLEFIT_UNROLL
    for (int v = 0; v < kDepth; ++v, j += kLanes<double>)
      sums[v] += load_doubles(a + j) * load_doubles(b + j) * load_doubles(c + j);
  }
  double total = sum_lanes<double>(sums[0] + sums[1] + (sums[2] + sums[3]));
  for (; j < count; ++j) total += double{a[j]} * b[j] * c[j];
  return total;
}

}  // namespace
}  // namespace stablefit
