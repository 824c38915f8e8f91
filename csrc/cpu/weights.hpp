// Work on one value for each row: from scores to weights, and the weights' summaries. Null `base`
// weights mean ones.
#pragma once

#include <algorithm>
#include <cmath>

#include "core/tile_ops.hpp"

namespace stablefit {

// The weights that an objective allows.
struct WeightRule {
  double low;
  double high;
  bool is_entropy;

  template <class T>
  Link<T> link() const {
    if (!is_entropy) return {static_cast<T>(low), static_cast<T>(high), false};
    // Further bounds keep the squares of the weights finite, and their products normal numbers.
    constexpr double kLeast = sizeof(T) == 8 ? 1e-130 : 1e-20, kMost = 1e12;
    const auto log_of = [&](double bound) {
      return static_cast<T>(std::log(std::clamp(bound, kLeast, kMost)));
    };
    return {log_of(low), log_of(high), true};
  }
};

// Writes each score's weight. Returns the first row whose score is not finite, or else `count`.
template <class T>
Index weights_from_scores(const T* scores, Index count, WeightRule rule, double* weights);

// weights = clip(factor · weights + offset, low, high).
void rescale_weights(double* weights, Index count, double factor, double offset, double low,
                     double high);

struct Spread {
  double mass;     // Σ base
  double mean;     // 1 if there is no mass
  double squares;  // Σ base (value - mean)²
};

Spread spread_of(const double* values, const double* base, Index count);

// Σ base over the rows with low ≤ value ≤ high.
double mass_between(const double* values, const double* base, Index count, double low, double high);

}  // namespace stablefit
