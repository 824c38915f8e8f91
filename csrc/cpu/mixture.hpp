// Mixtures of regressions. A row x is taken as u = (1, x), and null weights mean ones.
#pragma once

#include <functional>

#include "core/views.hpp"

namespace stablefit {

// As `mixture_pass`, by the quickest kernel that suits the rows.
double expectation_step(Matrix<const double> x, const double* weights, const double* forms,
                        Index count, double* moments);

struct Mixture {
  Matrix<const double> x;
  const double* weights;
  double total;         // of the weights
  const double* whole;  // the weighted mean of uuᵀ
  Index lead;           // how many entries of u the others are regressed on
  Index components;
};

// EM. `odds` holds each component's log-odds against the last, as a quadratic form in u, and is
// both the start and the result. The start's moments get a tenth of the pooled ones, so that no
// component begins empty. Then M and E steps alternate until the mean log-likelihood, which is
// returned, rises by less than `least_gain`. `before_step` may throw.
double fit_mixture(const Mixture& mixture, int max_steps, double least_gain,
                   const std::function<void()>& before_step, double* odds);

// What the score tests of a mixture of two regressions need of each row. With r the two components'
// probabilities, from `odds`, and z = maps · u their standardised residuals, the four columns are
//
//   r₀ - share      Σₖ rₖ zₖ (the last entry of mapsₖ)      rₖ (sin zₖ - e^(-1/2) clip(zₖ, ±4))
void link_terms(Matrix<const double> x, const double* odds, const double* maps, double share,
                Matrix<double> out);

}  // namespace stablefit
