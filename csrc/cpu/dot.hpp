#pragma once

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "core/views.hpp"

namespace stablefit {

// Σ term(i), in eight running sums, so that the compiler may vectorise it.
template <class Term>
double sum_of(Index size, Term term) {
  double sums[8] = {};
  Index i = 0;
  for (; i + 8 <= size; i += 8) {
    for (int lane = 0; lane < 8; ++lane) sums[lane] += term(i + lane);
  }
  for (; i < size; ++i) sums[0] += term(i);
  return std::accumulate(sums, sums + 8, 0.0);
}

template <class A, class B>
double dot(const A* a, const B* b, Index size) {
  return sum_of(size, [=](Index i) { return double{a[i]} * b[i]; });
}

// A power of two that brings `size` near 1, so that scaling rounds nothing.
template <class T>
T scale_for(double size) {
  if (!(size > 0) || !std::isfinite(size)) return 1;
  constexpr int kLimit = std::numeric_limits<T>::max_exponent - 2;
  return std::ldexp(T{1}, std::clamp(-std::ilogb(size), -kLimit, kLimit));
}

}  // namespace stablefit
