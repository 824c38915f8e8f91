// The weighted covariance C, the loss L = Σ_{j≠k} P_jk C_jk² and its gradients.
//
// Weights are non-negative, and scaled so that their sums neither overflow nor vanish in T.
// NaN or infinity in x, and overflow, come out as results that are not finite.
#pragma once

#include <cstdint>

#include "core/views.hpp"

namespace stablefit {

// P. It is 0 on the diagonal and inside a group. Either pointer may be null.
struct Pairs {
  const std::int64_t* groups;  // (p,)
  const double* weights;       // (p, p), symmetric
};

// `cov` must have room for (p + 1)² values, of which the first p² are the result.
template <class T>
void weighted_cov(Matrix<const T> x, const T* weights, double* cov);

// Returns L. Writes ∂L/∂w (n,) and ∂L/∂x (n, p; row-major) where the pointers are not null.
template <class T>
double decorrelation(Matrix<const T> x, const T* weights, Pairs pairs, T* grad_w, T* grad_x);

}  // namespace stablefit
