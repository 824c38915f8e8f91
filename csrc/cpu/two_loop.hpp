// The two loops of L-BFGS, for f(x) + (ridge / 2) ‖x[1:]‖².
//
// A pair is a step s and the change in f's gradient along it. The ridge adds ridge · s to that
// change, but for its first entry, which gives y. So the pairs serve for any ridge. The first loop
// goes from the newest pair to the oldest, with a = s·d / s·y and d -= a y. The caller then applies
// its estimate of the inverse Hessian to d. The second loop goes back, with d += (a - y·d / s·y) s.
#pragma once

#include <vector>

#include "cpu/dot.hpp"

namespace stablefit {

struct CurvaturePair {
  const double* step;
  const double* change;
  double curvature;  // s·y
};

// `pairs` begin with the oldest. Sets each one's a in `shares`.
inline void first_loop(const std::vector<CurvaturePair>& pairs, double ridge, Index size,
                       double* direction, double* shares) {
  for (Index k = std::ssize(pairs) - 1; k >= 0; --k) {
    const auto [step, change, curvature] = pairs[k];
    const double share = shares[k] = dot(step, direction, size) / curvature;
    direction[0] -= share * change[0];
    for (Index i = 1; i < size; ++i) direction[i] -= share * (change[i] + ridge * step[i]);
  }
}

inline void second_loop(const std::vector<CurvaturePair>& pairs, double ridge, Index size,
                        double* direction, const double* shares) {
  for (Index k = 0; k < std::ssize(pairs); ++k) {
    const auto [step, change, curvature] = pairs[k];
    const double along =
        dot(change, direction, size) + ridge * dot(step + 1, direction + 1, size - 1);
    const double factor = shares[k] - along / curvature;
    for (Index i = 0; i < size; ++i) direction[i] += factor * step[i];
  }
}

}  // namespace stablefit
