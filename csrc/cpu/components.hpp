// The M step of a mixture of regressions, which needs only each component's moments.
#pragma once

#include <algorithm>
#include <cmath>
#include <vector>

#include "core/views.hpp"

namespace stablefit {

// `part` is the component's share times its moments of u = (1, regressors, columns), of which the
// first `lead` are regressed on. Sets the (size, size - lead) map from u to the standardised
// residuals, and the (size, size) form that is the log-density with the log of the share.
inline void fit_component(const double* part, Index size, Index lead, double* residuals,
                          double* form) {
  constexpr double kRidge = 1e-9, kVarianceFloor = 1e-3;
  const Index count = size - lead;
  const double share = std::max(part[0], 1e-12);
  std::vector<double> system(part, part + lead * size);  // its last columns become the fit
  for (Index a = 0; a < lead; ++a) system[a * size + a] += kRidge * share;
  for (Index a = 0; a < lead; ++a) {
    double* row = &system[a * size];
    for (Index k = size - 1; k >= a; --k) row[k] /= row[a];
    for (Index b = 0; b < lead; ++b) {
      double* other = &system[b * size];
      for (Index k = size - 1; b != a && k >= a; --k) other[k] -= other[a] * row[k];
    }
  }
  std::fill_n(residuals, size * count, 0.0);
  std::fill_n(form, size * size, 0.0);
  form[0] = std::log(share);
  std::vector<double> map(lead + 1, 1.0);  // one residual, from the regressors and its own column
  for (Index j = lead; j < size; ++j) {
    const auto place = [&](Index a) { return a < lead ? a : j; };
    for (Index a = 0; a < lead; ++a) map[a] = -system[a * size + j];
    double square = 0;
    for (Index a = 0; a <= lead; ++a) {
      for (Index b = 0; b <= lead; ++b)
        square += map[a] * map[b] * part[place(a) * size + place(b)];
    }
    const double variance = std::abs(square / share) + kVarianceFloor;
    form[0] -= std::log(variance) / 2;
    for (Index a = 0; a <= lead; ++a) {
      residuals[place(a) * count + j - lead] = map[a] / std::sqrt(variance);
      for (Index b = 0; b <= lead; ++b)
        form[place(a) * size + place(b)] -= map[a] * map[b] / (2 * variance);
    }
  }
}

}  // namespace stablefit
