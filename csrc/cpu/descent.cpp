// Accelerated projected gradient. The floor is a ball around the uniform weights and is part of
// the projection, so there is no penalty strength to search for and every iterate is feasible.
#include "cpu/descent.hpp"

#include <algorithm>
#include <cmath>

#include "cpu/dot.hpp"

namespace stablefit {
namespace {

using Vector = std::vector<double>;

struct Spread {
  double all;   // Σ (w - 1)²
  double free;  // the same around their own mean, over the weights that are not clipped
};

// Sets w = clip(shift + scale * v) with the shift that gives mean 1, by safeguarded Newton steps.
Spread clip_to_mean(const Vector& v, double scale, WeightLimits limits, Vector& w) {
  const Index n = v.size();
  const auto [least, most] = std::ranges::minmax(v);
  double under = 1 - scale * most, over = 1 - scale * least, shift = std::midpoint(under, over);
  for (int step = 0;; ++step) {
    double excess = 0, squares = 0, count = 0, free_sum = 0, free_squares = 0;
    for (Index i = 0; i < n; ++i) {
      const double score = shift + scale * v[i];
      w[i] = std::min(std::max(score, limits.low), limits.high);
      const double gap = w[i] - 1, is_free = w[i] == score;
      excess += gap;
      squares += gap * gap;
      count += is_free;
      free_sum += is_free * gap;
      free_squares += is_free * gap * gap;
    }
    if (std::abs(excess) <= 1e-12 * n || step == 100) {
      return {squares, free_squares - free_sum * free_sum / std::max(count, 1.0)};
    }
    (excess < 0 ? under : over) = shift;
    shift -= excess / std::max(count, 1.0);
    if (!(under < shift && shift < over)) shift = std::midpoint(under, over);
  }
}

// The nearest feasible point to v is clip(shift + scale * v), with the largest scale up to 1 that
// the floor allows. While the same weights are clipped, the spread is linear in scale².
void project(const Vector& v, WeightLimits limits, Vector& w) {
  const double room = v.size() * (1 / limits.min_ess - 1);
  double under = 0, over = 1, scale = 1;
  for (int step = 0; step < 100; ++step) {
    const Spread spread = clip_to_mean(v, scale, limits, w);
    if (spread.all <= room && (scale == 1 || spread.all >= room * (1 - 1e-8))) return;
    (spread.all < room ? under : over) = scale;
    const double left = spread.free + room * (1 - 5e-9) - spread.all;
    scale *= left > 0 && spread.free > 0 ? std::sqrt(left / spread.free) : 0;
    if (!(under < scale && scale < over)) scale = std::midpoint(under, over);
  }
  clip_to_mean(v, under, limits, w);
}

}  // namespace

Descent descend(const Quadratic& quadratic, std::size_t size, WeightLimits limits, int max_iter) {
  const Index n = size;
  Vector w(n, 1), slope(n), next(n), next_slope(n), target(n);
  const double before = quadratic(w, slope);
  Descent best{w, before, before};
  const auto [least, most] = std::ranges::minmax(slope);
  if (!(most - least > 1e-6 * before / n) || limits.min_ess >= 1) return best;

  // The slope is affine in the weights, so that at the extrapolated point needs no evaluation.
  Vector ahead = w, ahead_slope = slope;
  double curvature = (most - least) / 4;  // raised whenever a step shows it to be too low
  for (int step = 0, run = 0; step < max_iter; ++step) {
    const double level = sum_of(n, [&](Index i) { return ahead_slope[i]; }) / n;
    for (Index i = 0; i < n; ++i) target[i] = ahead[i] - (ahead_slope[i] - level) / curvature;
    project(target, limits, next);
    const double value = quadratic(next, next_slope);
    if (value < best.after) best = {next, before, value};

    const double moved =
        sum_of(n, [&](Index i) { return (next[i] - ahead[i]) * (next[i] - ahead[i]); });
    if (moved <= 1e-10 * n) break;
    const double seen =
        sum_of(n,
               [&](Index i) { return (next[i] - ahead[i]) * (next_slope[i] - ahead_slope[i]); }) /
        moved;
    if (seen > curvature) {
      curvature = 1.25 * seen;
      continue;
    }
    const double momentum = run / (run + 3.0);
    ++run;
    for (Index i = 0; i < n; ++i) {
      ahead[i] = next[i] + momentum * (next[i] - w[i]);
      ahead_slope[i] = next_slope[i] + momentum * (next_slope[i] - slope[i]);
    }
    w.swap(next);
    slope.swap(next_slope);
  }
  return best;
}

}  // namespace stablefit
