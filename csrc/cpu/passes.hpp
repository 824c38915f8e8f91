// Single passes over the rows. With z a row's features, u = (1, z). `form` and `moments` are
// symmetric matrices of u's size. Sums are additive over blocks of rows. Null weights mean ones.
#pragma once

#include "cpu/feature_map.hpp"
#include "cpu/weights.hpp"

namespace stablefit {

// moments = Σᵢ wᵢ uᵢuᵢᵀ.
template <class T>
void weighted_moments(SideBySide<const T> x, const T* weights, const FeatureMap<T>& map,
                      double* moments);

template <class T>
void weighted_moments(Matrix<const T> x, const T* weights, const FeatureMap<T>& map,
                      double* moments) {
  weighted_moments(SideBySide<const T>{{}, x}, weights, map, moments);
}

// scoresᵢ = uᵢᵀ form uᵢ.
template <class T>
void row_scores(SideBySide<const T> x, const FeatureMap<T>& map, const double* form, T* scores);

template <class T>
void row_scores(Matrix<const T> x, const FeatureMap<T>& map, const double* form, T* scores) {
  row_scores(SideBySide<const T>{{}, x}, map, form, scores);
}

// A form that is 0 outside its first `leading` rows and columns.
struct Form {
  const double* matrix;
  Index leading;
};

struct WeightSums {
  double spread;      // Σᵢ baseᵢ (wᵢ - 1)²
  double divergence;  // Σᵢ baseᵢ φ(wᵢ), with the objective's φ
};

// The solver's fused pass. With wᵢ the weight for the score uᵢᵀ form uᵢ, it sets moments =
// Σᵢ baseᵢ wᵢ uᵢuᵢᵀ. Outside the form's leading rows and columns those may be left at 0. Unless it
// is null, slope_moments = Σᵢ baseᵢ (dw/ds)ᵢ uᵢuᵢᵀ, which gives the dual's Hessian.
template <class T>
WeightSums dual_pass(SideBySide<const T> x, const T* base, const FeatureMap<T>& map, Form form,
                     WeightRule rule, double* moments, double* slope_moments);

// A row of `sums` for each of `count` groups: over the rows with that code, Σ w u, then Σ w u², and
// last Σ w². Null codes put every row in group 0.
template <class T>
void group_sums(SideBySide<const T> x, const T* weights, const FeatureMap<T>& map,
                const double* codes, Index count, double* sums);

// One step of EM for a mixture of count + 1 components. uᵢᵀ formsₖ uᵢ is the log-odds of component
// k against the last, and rᵢₖ the probability that follows. Sets momentsₖ = Σᵢ wᵢ rᵢₖ uᵢuᵢᵀ for k
// under `count`, and returns Σᵢ wᵢ log(1 + Σₖ exp(uᵢᵀ formsₖ uᵢ)).
double mixture_pass(Matrix<const double> x, const double* weights, const double* forms, Index count,
                    double* moments);

// outᵢ = wᵢ matrix uᵢ, for a row-major (out.columns, u's size) matrix.
template <class T>
void row_products(Matrix<const T> x, const T* weights, const FeatureMap<T>& map, const T* matrix,
                  Matrix<T> out);

// outᵢ = zᵢ.
template <class T>
void write_features(SideBySide<const T> x, const FeatureMap<T>& map, Matrix<T> out);

template <class T>
void write_features(Matrix<const T> x, const FeatureMap<T>& map, Matrix<T> out) {
  write_features(SideBySide<const T>{{}, x}, map, out);
}

}  // namespace stablefit
