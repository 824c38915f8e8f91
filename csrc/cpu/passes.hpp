// Single passes over the rows. With z a row's features, u = (1, z). `form` and `moments` are
// symmetric matrices of u's size. Sums are additive over blocks of rows. Null weights mean ones.
#pragma once

#include "cpu/feature_map.hpp"

namespace stablefit {

// moments = Σᵢ wᵢ uᵢuᵢᵀ.
template <class T>
void weighted_moments(Matrix<const T> x, const T* weights, const FeatureMap<T>& map,
                      double* moments);

// scoresᵢ = uᵢᵀ form uᵢ.
template <class T>
void row_scores(Matrix<const T> x, const FeatureMap<T>& map, const double* form, T* scores);

// The solver's fused pass. With wᵢ = clip(uᵢᵀ form uᵢ, low, high), sets moments = Σᵢ baseᵢ wᵢ uᵢuᵢᵀ
// and returns Σᵢ baseᵢ (wᵢ - 1)².
template <class T>
double dual_pass(Matrix<const T> x, const T* base, const FeatureMap<T>& map, const double* form,
                 T low, T high, double* moments);

// The same for a form that is 0 outside its first row and column. Only the first row of `moments`
// is summed, and the rest is 0.
template <class T>
double linear_pass(Matrix<const T> x, const T* base, const FeatureMap<T>& map, const double* form,
                   T low, T high, double* moments);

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
void write_features(Matrix<const T> x, const FeatureMap<T>& map, Matrix<T> out);

}  // namespace stablefit
