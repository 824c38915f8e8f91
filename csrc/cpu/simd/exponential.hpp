// eˣ in every lane.
#pragma once

#include "cpu/simd/vector.hpp"

namespace stablefit {
namespace {

constexpr double kLog2 = 0.69314718055994530942;

// Horner's rule for Σ xⁱ / i!, from the term First, whose coefficient is given, to the term Last.
template <class T, int First, int Last>
STABLEFIT_INLINE Vec<T> exp_series(Vec<T> x, double coefficient = 1) {
  if constexpr (First == Last) {
    return broadcast(static_cast<T>(coefficient));
  } else {
    const Vec<T> later = exp_series<T, First + 1, Last>(x, coefficient / (First + 1));
    return later * x + static_cast<T>(coefficient);
  }
}

// eˣ = 2ᵏ eʳ, for x whose result is a normal number. NaN passes through.
template <class T>
STABLEFIT_INLINE Vec<T> exponential(Vec<T> x) {
  using Bits = typename VectorTypes<T>::Bits;
  constexpr bool kDouble = sizeof(T) == 8;
  constexpr int kFractionBits = kDouble ? 52 : 23, kBias = kDouble ? 1023 : 127;
  constexpr T kRounder = kDouble ? 0x1.8p52 : 0x1.8p23;  // adding it leaves k in the lowest bits
  const Vec<T> rounded = x * static_cast<T>(1 / kLog2) + kRounder, k = rounded - kRounder;
  const Vec<T> power_of_two = (Vec<T>)(((Bits)rounded + kBias) << kFractionBits);
  if constexpr (kDouble) {
    return exp_series<T, 0, 11>(x - k * kLog2) * power_of_two;
  } else {
    constexpr T kHead = 0.693359375f;  // so short that k times it is exact
    return exp_series<T, 0, 7>(x - k * kHead - k * static_cast<T>(kLog2 - kHead)) * power_of_two;
  }
}

}  // namespace
}  // namespace stablefit
