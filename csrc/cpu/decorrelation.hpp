// The weighted covariance C, the loss L = Σ_{j≠k} P_jk C_jk² and its gradients.
//
// Weights are non-negative, and scaled so that their sums neither overflow nor vanish in T.
// NaN or infinity in x, and overflow, come out as results that are not finite.
#pragma once

#include <cstdint>

#include "cpu/rff.hpp"

namespace stablefit {

// P. It is 0 on the diagonal and inside a group. Either pointer may be null.
struct Pairs {
  const std::int64_t* groups;  // (p,)
  const double* weights;       // (p, p), symmetric
};

// cov = factor · C.
template <class T, class Out>
void weighted_cov(Matrix<const T> x, const T* weights, double factor, Out* cov);

// Returns L. Writes ∂L/∂w (n,) and ∂L/∂x (n, p; row-major) where the pointers are not null.
template <class T>
double decorrelation(Matrix<const T> x, const T* weights, Pairs pairs, T* grad_w, T* grad_x);

// The same for x's Fourier features, with each column's as a group. They are made again in each
// pass, and never exist for all rows.
template <class T>
double rff_loss(Matrix<const T> x, const T* weights, Spectrum<T> spectrum, T* grad_w, T* grad_x);

}  // namespace stablefit
