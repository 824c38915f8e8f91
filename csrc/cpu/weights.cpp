#include "cpu/weights.hpp"

#include "core/dispatch.hpp"
#include "cpu/dot.hpp"

namespace stablefit {
namespace {

// Σ base · term(value).
template <class Term>
double weighted_sum(const double* values, const double* base, Index count, Term term) {
  if (!base) return sum_of(count, [&](Index i) { return term(values[i]); });
  return sum_of(count, [&](Index i) { return base[i] * term(values[i]); });
}

}  // namespace

template <class T>
Index weights_from_scores(const T* scores, Index count, WeightRule rule, double* weights) {
  constexpr Index kRun = 1024;
  const TileOps<double>& ops = tile_ops<double>();
  const Link<double> link = rule.link<double>();
  alignas(64) double run[kRun] = {}, no_base[kRun] = {};
  for (Index first = 0; first < count; first += kRun) {
    const Index rows = std::min(kRun, count - first);
    std::copy_n(scores + first, rows, run);
    double ends[2], unused[2] = {};
    ops.extremes(run, rows, ends);
    if (!std::isfinite(ends[0]) || !std::isfinite(ends[1])) {
      const auto is_finite = [](double score) { return std::isfinite(score); };
      return first + (std::find_if_not(run, run + rows, is_finite) - run);
    }
    ops.weigh_scores(run, round_up(rows, kStripBytes / sizeof(double)), link, no_base, nullptr,
                     unused);
    std::copy_n(run, rows, weights + first);
  }
  return count;
}

template Index weights_from_scores(const float*, Index, WeightRule, double*);
template Index weights_from_scores(const double*, Index, WeightRule, double*);

void rescale_weights(double* weights, Index count, double factor, double offset, double low,
                     double high) {
  for (Index i = 0; i < count; ++i)
    weights[i] = std::min(std::max(weights[i] * factor + offset, low), high);
}

Spread spread_of(const double* values, const double* base, Index count) {
  const double mass = base ? sum_of(count, [&](Index i) { return base[i]; }) : count;
  if (mass == 0) return {0, 1, 0};
  // Weights lie near 1, and equal ones must have a variance of exactly 0.
  const double mean = 1 + weighted_sum(values, base, count, [](double v) { return v - 1; }) / mass;
  const auto square = [&](double value) { return (value - mean) * (value - mean); };
  return {mass, mean, weighted_sum(values, base, count, square)};
}

double mass_between(const double* values, const double* base, Index count, double low,
                    double high) {
  const auto is_inside = [&](double value) {
    return (low <= value ? 1.0 : 0.0) * (value <= high ? 1.0 : 0.0);
  };
  return weighted_sum(values, base, count, is_inside);
}

}  // namespace stablefit
