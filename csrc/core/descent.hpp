// Minimises a convex quadratic over weights with mean 1, bounds and a floor on the ESS.
//
// Accelerated projected gradient. The floor is a ball around the uniform weights and is part of
// the projection, so there is no penalty strength to search for and every iterate is feasible.
//
// The CPU and CUDA share this source. A team has a `size`, calls each(f) on its own entries, and
// joins its members' values with reduce(values, join).
#pragma once

#include <cmath>

#include "core/views.hpp"

#ifdef __CUDACC__
#define STABLEFIT_SHARED __device__
#else
#define STABLEFIT_SHARED
#endif

namespace stablefit {

struct WeightLimits {
  double min_ess;
  double low;
  double high;
};

struct Values {
  double before;  // at uniform weights
  double after;
};

constexpr Index kDescentVectors = 7;

struct Add {
  STABLEFIT_SHARED double operator()(double a, double b) const { return a + b; }
};
struct Larger {
  STABLEFIT_SHARED double operator()(double a, double b) const { return a > b ? a : b; }
};

struct SerialTeam {
  Index size;
  template <class F>
  void each(F f) const {
    for (Index i = 0; i < size; ++i) f(i);
  }
  template <class Sums, class Join>
  void reduce(Sums&, Join) const {}
};

namespace descent {

struct Range {
  double least, most;
};

template <class Team>
STABLEFIT_SHARED Range range_of(Team team, const double* v) {
  double ends[2] = {-HUGE_VAL, -HUGE_VAL};
  team.each([&](Index i) {
    ends[0] = Larger{}(ends[0], -v[i]);
    ends[1] = Larger{}(ends[1], v[i]);
  });
  team.reduce(ends, Larger{});
  return {-ends[0], ends[1]};
}

struct Spread {
  double all;   // Σ (w - 1)²
  double free;  // the same around their own mean, over the weights that are not clipped
};

// Sets w = clip(shift + scale * v) with the shift that gives mean 1, by safeguarded Newton steps.
template <class Team>
STABLEFIT_SHARED Spread clip_to_mean(Team team, const double* v, Range range, double scale,
                                     WeightLimits limits, double* w) {
  double under = 1 - scale * range.most, over = 1 - scale * range.least;
  double shift = 1 - scale;  // right if nothing is clipped, since v has mean 1
  for (int step = 0;; ++step) {
    double sums[5] = {};
    team.each([&](Index i) {
      const double score = shift + scale * v[i];
      w[i] = score < limits.low ? limits.low : score > limits.high ? limits.high : score;
      const double gap = w[i] - 1, is_free = w[i] == score;
      sums[0] += gap;
      sums[1] += gap * gap;
      sums[2] += is_free;
      sums[3] += is_free * gap;
      sums[4] += is_free * gap * gap;
    });
    team.reduce(sums, Add{});
    const double excess = sums[0], count = Larger{}(sums[2], 1);
    if (std::fabs(excess) <= 1e-12 * team.size || step == 100) {
      return {sums[1], sums[4] - sums[3] * sums[3] / count};
    }
    (excess < 0 ? under : over) = shift;
    shift -= excess / count;
    // With every weight clipped there is no slope, and such steps would only crawl.
    if (sums[2] == 0 || !(under < shift && shift < over)) shift = (under + over) / 2;
  }
}

// The nearest feasible point to v is clip(shift + scale * v), with the largest scale up to 1 that
// the floor allows. While the same weights are clipped, the spread is linear in scale².
template <class Team>
STABLEFIT_SHARED void project(Team team, const double* v, WeightLimits limits, double* w) {
  const Range range = range_of(team, v);
  const double room = team.size * (1 / limits.min_ess - 1);
  double under = 0, over = 1, scale = 1;
  for (int step = 0; step <= 100; ++step) {
    const Spread spread = clip_to_mean(team, v, range, step < 100 ? scale : under, limits, w);
    if (spread.all <= room && (scale == 1 || spread.all >= room * (1 - 1e-8))) return;
    (spread.all < room ? under : over) = scale;
    const double left = spread.free + room * (1 - 5e-9) - spread.all;
    scale *= left > 0 && spread.free > 0 ? std::sqrt(left / spread.free) : 0;
    if (!(under < scale && scale < over)) scale = (under + over) / 2;
  }
}

}  // namespace descent

// quadratic(weights, slope) returns the value and sets `slope` to half the gradient. It is called
// at most max_iter + 1 times. The workspace holds kDescentVectors vectors.
template <class Team, class Quadratic>
STABLEFIT_SHARED Values descend(Team team, Quadratic quadratic, WeightLimits limits, int max_iter,
                                double* workspace, double* best) {
  const Index n = team.size;
  double *w = workspace, *slope = w + n, *next = w + 2 * n, *next_slope = w + 3 * n;
  double *ahead = w + 4 * n, *ahead_slope = w + 5 * n, *target = w + 6 * n;
  team.each([&](Index i) { best[i] = ahead[i] = w[i] = 1; });
  const double before = quadratic(w, slope);
  Values values{before, before};
  const descent::Range range = descent::range_of(team, slope);
  if (!(range.most - range.least > 1e-6 * before / n) || limits.min_ess >= 1) return values;

  // The slope is affine in the weights, so that at the extrapolated point needs no evaluation.
  team.each([&](Index i) { ahead_slope[i] = slope[i]; });
  double curvature = (range.most - range.least) / 4;  // raised whenever a step shows it too low
  for (int step = 0, run = 0; step < max_iter; ++step) {
    double level[1] = {};
    team.each([&](Index i) { level[0] += ahead_slope[i]; });
    team.reduce(level, Add{});
    team.each([&](Index i) { target[i] = ahead[i] - (ahead_slope[i] - level[0] / n) / curvature; });
    descent::project(team, target, limits, next);
    const double value = quadratic(next, next_slope);
    if (value < values.after) {
      values.after = value;
      team.each([&](Index i) { best[i] = next[i]; });
    }

    double sums[2] = {};
    team.each([&](Index i) {
      sums[0] += (next[i] - ahead[i]) * (next[i] - ahead[i]);
      sums[1] += (next[i] - ahead[i]) * (next_slope[i] - ahead_slope[i]);
    });
    team.reduce(sums, Add{});
    if (sums[0] <= 1e-10 * n) break;
    if (const double seen = sums[1] / sums[0]; seen > curvature) {
      curvature = 1.25 * seen;
      continue;
    }
    const double momentum = run / (run + 3.0);
    ++run;
    team.each([&](Index i) {
      ahead[i] = next[i] + momentum * (next[i] - w[i]);
      ahead_slope[i] = next_slope[i] + momentum * (next_slope[i] - slope[i]);
      w[i] = next[i];
      slope[i] = next_slope[i];
    });
  }
  return values;
}

}  // namespace stablefit
