#include "cpu/mixture.hpp"

#include <limits>
#include <numbers>

#include "cpu/components.hpp"
#include "cpu/dot.hpp"
#include "cpu/passes.hpp"
#include "cpu/sweep.hpp"

namespace stablefit {
namespace {

// Sets each component's share times its moments, and returns the mean of log(1 + Σ exp odds).
double split(const Mixture& mixture, const double* odds, double* parts) {
  const Index size = 1 + mixture.x.columns, area = size * size, count = mixture.components - 1;
  const double sum = expectation_step(mixture.x, mixture.weights, odds, count, parts);
  double* const last = parts + count * area;
  std::copy_n(mixture.whole, area, last);
  for (Index i = 0; i < count * area; ++i) {
    parts[i] /= mixture.total;
    last[i % area] -= parts[i];
  }
  return sum / mixture.total;
}

}  // namespace

double expectation_step(Matrix<const double> x, const double* weights, const double* forms,
                        Index count, double* moments) {
  if (count > 1 || x.columns > kNarrowMixtureColumns || x.row_stride != 1)
    return mixture_pass(x, weights, forms, count, moments);
  constexpr Index kTaskRows = 8192;
  constexpr double kCostOfARow = 64;
  const SimdPath& path = active_path();
  const Index area = (1 + x.columns) * (1 + x.columns), tasks = ceil_div(x.rows, kTaskRows);
  std::vector<double> sums(tasks * area), likelihoods(tasks);
  parallel_for(tasks, worker_count(tasks, kCostOfARow * x.rows), [&](Index task, int) {
    const Index first = task * kTaskRows;
    likelihoods[task] = path.narrow_mixture(
        slice(x, first, kTaskRows), weights ? weights + first : nullptr, forms, &sums[task * area]);
  });
  std::fill_n(moments, area, 0.0);
  for (Index task = 0; task < tasks; ++task) {
    for (Index i = 0; i < area; ++i) moments[i] += sums[task * area + i];
  }
  return std::accumulate(likelihoods.begin(), likelihoods.end(), 0.0);
}

double fit_mixture(const Mixture& mixture, int max_steps, double least_gain,
                   const std::function<void()>& before_step, double* odds) {
  const Index size = 1 + mixture.x.columns, area = size * size, components = mixture.components;
  std::vector<double> parts(components * area), forms(components * area), residuals(area);
  const double* const last_form = &forms[(components - 1) * area];
  split(mixture, odds, parts.data());
  for (Index i = 0; i < components * area; ++i)
    parts[i] = 0.9 * parts[i] + 0.1 * mixture.whole[i % area] / components;
  double likelihood = -std::numeric_limits<double>::infinity();
  for (int step = 0; step < max_steps; ++step) {
    before_step();
    for (Index k = 0; k < components; ++k)
      fit_component(&parts[k * area], size, mixture.lead, residuals.data(), &forms[k * area]);
    for (Index i = 0; i < (components - 1) * area; ++i) odds[i] = forms[i] - last_form[i % area];
    const double previous = likelihood;
    likelihood = split(mixture, odds, parts.data()) + dot(last_form, mixture.whole, area);
    if (likelihood - previous < least_gain) break;
  }
  return likelihood;
}

void link_terms(Matrix<const double> x, const double* odds, const double* maps, double share,
                Matrix<double> out) {
  const SimdPath& path = active_path();
  const TileOps<double>& ops = path.float64;
  const Index size = 1 + x.columns;
  const Buffer<double> packed(size * (size + kMaxPanel));
  ops.pack_form(odds, size, packed.data());
  const Wave<double> sine{1, -std::numbers::pi / 2, 1, 0}, sines[] = {sine, sine};
  const double normal_slope = std::exp(-0.5);
  const auto visit = [&](const Step<double>& step) {
    const auto column = [&](Index k) { return columns_of(step.scratch, k, 1).data; };
    ops.quadratic_form(step.tile, packed.data(), column(0), step.ahead);
    path.softmax(columns_of(step.scratch, 0, 1), step.weights);
    ops.weighted_product(step.tile, maps, step.weights, columns_of(step.scratch, 1, 2));
    for (Index k = 0; k < 2; ++k) std::copy_n(column(1 + k), step.tile.rows, column(3 + k));
    ops.expand_waves(sines, 1, columns_of(step.scratch, 3, 2));
    const Matrix<double> own = slice(out, step.first_row, step.rows);
    for (Index i = 0; i < step.rows; ++i) {
      const double probabilities[] = {column(0)[i], 1 - column(0)[i]};
      double score = 0;
      for (Index k = 0; k < 2; ++k) {
        const double residual = column(1 + k)[i];
        const double skew = column(3 + k)[i] - normal_slope * std::clamp(residual, -4.0, 4.0);
        score += probabilities[k] * residual * maps[k * size + size - 1];
        at(own, i, 2 + k) = probabilities[k] * skew;
      }
      at(own, i, 0) = probabilities[0] - share;
      at(own, i, 1) = score;
    }
  };
  sweep<double>(ops, x, nullptr, FeatureMap<double>::identity(x.columns), {.scratch_columns = 5},
                visit);
}

}  // namespace stablefit
