// The E step for two components and a few contiguous columns, which needs no tile.
//
// With s = uᵀ form u and e = exp(-|s|), a row's responsibility is 1 / (1 + e) if s > 0 and
// e / (1 + e) otherwise, and its likelihood term is max(s, 0) + log(1 + e). The moments stay in
// registers. Where the weights are 0 or 1, a run of rows multiplies its 1 + e and takes one
// logarithm.
#pragma once

#include "cpu/simd/softmax.hpp"

namespace stablefit {
namespace {

constexpr Index kMixtureRun = 32 * kLanes<double>;

template <int Columns>
struct NarrowMixture {
  static constexpr int kSize = 1 + Columns;

  const double* form;
  Doubles moments[kSize][kSize] = {};  // the lower triangle
  Doubles likelihood{};

  STABLEFIT_INLINE static void load_row(const double* x, Index stride, Doubles (&u)[kSize]) {
    u[0] = broadcast(1.0);
    STABLEFIT_UNROLL
    for (int a = 1; a < kSize; ++a) u[a] = load(x + (a - 1) * stride);
  }

  STABLEFIT_INLINE Doubles score_of(const Doubles (&u)[kSize]) const {
    Doubles score = broadcast(form[0]);
    STABLEFIT_UNROLL
    for (int a = 1; a < kSize; ++a) {
      Doubles factor = form[a * kSize + a] * u[a] + 2 * form[a];
      STABLEFIT_UNROLL
      for (int b = 1; b < a; ++b) factor += 2 * form[a * kSize + b] * u[b];
      score += factor * u[a];
    }
    return score;
  }

  // Adds kMixtureRun rows, and prefetches those that begin `ahead` rows further on.
  template <bool Weighted>
  STABLEFIT_INLINE void add_run(const double* x, Index stride, const double* weights, Index ahead) {
    alignas(64) double scores[kMixtureRun], lesser[kMixtureRun];
    Doubles u[kSize], product = broadcast(1.0);
    IntVec<double> fractional{};
    for (Index i = 0; i < kMixtureRun; i += kLanes<double>) {
      load_row(x + i, stride, u);
      store(scores + i, score_of(u));
    }
    for (Index i = 0; i < kMixtureRun; i += kLanes<double>) {
      STABLEFIT_UNROLL
      for (int a = 0; a < Columns; ++a) __builtin_prefetch(x + a * stride + i + ahead);
      if constexpr (Weighted) __builtin_prefetch(weights + i + ahead);
      const Doubles score = load(scores + i);
      store(lesser + i, exp_of_negative(score > 0 ? -score : score));
    }
    for (Index i = 0; i < kMixtureRun; i += kLanes<double>) {
      const Doubles score = load(scores + i), e = load(lesser + i);
      const Doubles weight = Weighted ? load(weights + i) : broadcast(1.0);
      const Doubles share = (score > 0 ? weight : weight * e) / (e + 1);
      likelihood += weight * (score > 0 ? score : Doubles{});
      product *= weight * e + 1;
      if constexpr (Weighted) fractional |= (IntVec<double>)(weight * weight - weight);
      load_row(x + i, stride, u);
      STABLEFIT_UNROLL
      for (int a = 0; a < kSize; ++a) {
        STABLEFIT_UNROLL
        for (int b = 0; b <= a; ++b) moments[a][b] += share * u[a] * u[b];
      }
    }
    bool any_fractional = false;
    for (int lane = 0; lane < kLanes<double>; ++lane) any_fractional |= fractional[lane] != 0;
    if (!any_fractional) return void(likelihood += log_of_sum(product));
    for (Index i = 0; i < kMixtureRun; i += kLanes<double>)
      likelihood += load(weights + i) * log_of_sum(load(lesser + i) + 1);
  }

  // The last rows, padded to a run with rows of no weight.
  STABLEFIT_INLINE void add_rest(Matrix<const double> x, const double* weights, Index first) {
    alignas(64) double padded[Columns * kMixtureRun] = {}, padded_weights[kMixtureRun] = {};
    for (Index i = first; i < x.rows; ++i) {
      for (int a = 0; a < Columns; ++a) padded[a * kMixtureRun + i - first] = at(x, i, a);
      padded_weights[i - first] = weights ? weights[i] : 1;
    }
    add_run<true>(padded, kMixtureRun, padded_weights, 0);
  }
};

double narrow_mixture(Matrix<const double> x, const double* weights, const double* form,
                      double* moments) {
  double likelihood = 0;
  with_constant<kNarrowMixtureColumns>(x.columns, [&]<int Columns>() {
    NarrowMixture<Columns> sums{form};
    Index first = 0;
    for (; first + kMixtureRun <= x.rows; first += kMixtureRun) {
      const Index ahead = smaller(kMixtureRun, x.rows - kMixtureRun - first);
      if (weights) {
        sums.template add_run<true>(x.data + first, x.column_stride, weights + first, ahead);
      } else {
        sums.template add_run<false>(x.data + first, x.column_stride, nullptr, ahead);
      }
    }
    if (first < x.rows) sums.add_rest(x, weights, first);
    STABLEFIT_UNROLL
    for (int a = 0; a <= Columns; ++a) {
      STABLEFIT_UNROLL
      for (int b = 0; b <= a; ++b) {
        moments[a * (1 + Columns) + b] = moments[b * (1 + Columns) + a] =
            sum_lanes<double>(sums.moments[a][b]);
      }
    }
    likelihood = sum_lanes<double>(sums.likelihood);
  });
  return likelihood;
}

}  // namespace
}  // namespace stablefit
