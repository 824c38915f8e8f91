// The responsibilities of a mixture's components, and its log-likelihood. Float64 only.
#pragma once

#include "cpu/simd/exponential.hpp"

namespace stablefit {
namespace {

using Doubles = Vec<double>;
using DoubleBits = VectorTypes<double>::Bits;

// eˣ, for x ≤ 0. It stops falling at e⁻³⁰⁰, so that no later product is subnormal.
STABLEFIT_INLINE Doubles exp_of_negative(Doubles x) {
  return exponential<double>(x < -300.0 ? broadcast(-300.0) : x);
}

// log x = k log 2 + 2 atanh((m - 1) / (m + 1)) with x = 2ᵏ m and m near 1, for x ≥ 1.
STABLEFIT_INLINE Doubles log_of_sum(Doubles x) {
  const DoubleBits k = ((DoubleBits)(x * 1.41421356237309504880) >> 52) - 1023;
  const Doubles m = (Doubles)((DoubleBits)x - (k << 52));
  const Doubles whole = (Doubles)(k | (DoubleBits)broadcast(0x1p52)) - 0x1p52;
  const Doubles t = (m - 1) / (m + 1), square = t * t;
  Doubles sum{};
  STABLEFIT_UNROLL
  for (int power = 17; power > 0; power -= 2) sum = sum * square + 2.0 / power;
  return whole * kLog2 + sum * t;
}

// Of two terms the larger is 1, which saves an exponential. Each series has a loop of its own:
// short bodies let the processor overlap their long chains of dependent steps.
double logistic(double* scores, Index rows, const double* weights) {
  constexpr Index kRun = 32 * kLanes<double>;
  alignas(64) double lesser[kRun];
  Doubles total{};
  for (Index first = 0; first < rows; first += kRun) {
    const Index count = smaller(kRun, rows - first);
    double* const run = scores + first;
    for (Index i = 0; i < count; i += kLanes<double>) {
      const Doubles score = load(run + i);
      store(lesser + i, exp_of_negative(score > 0 ? -score : score));
    }
    for (Index i = 0; i < count; i += kLanes<double>) {
      const Doubles score = load(run + i), weight = load(weights + first + i), e = load(lesser + i);
      store(run + i, (score > 0 ? weight : weight * e) / (e + 1));
      total += weight * (score > 0 ? score : Doubles{});
    }
    for (Index i = 0; i < count; i += kLanes<double>) {
      total += load(weights + first + i) * log_of_sum(load(lesser + i) + 1);
    }
  }
  return sum_lanes<double>(total);
}

double softmax(Tile<double> scores, const double* weights) {
  if (scores.columns == 1) return logistic(scores.data, scores.rows, weights);
  Doubles total{};
  for (Index i = 0; i < scores.rows; i += kLanes<double>) {
    double* const first = scores.data + i;
    const Doubles weight = load(weights + i);
    double* const end = first + scores.columns * scores.stride;
    Doubles top{};
    for (double* at = first; at != end; at += scores.stride) top = load(at) > top ? load(at) : top;
    Doubles sum = exp_of_negative(-top);
    for (double* at = first; at != end; at += scores.stride) {
      store(at, exp_of_negative(load(at) - top));
      sum += load(at);
    }
    const Doubles factor = weight / sum;
    for (double* at = first; at != end; at += scores.stride) store(at, load(at) * factor);
    total += weight * (top + log_of_sum(sum));
  }
  return sum_lanes<double>(total);
}

}  // namespace
}  // namespace stablefit
