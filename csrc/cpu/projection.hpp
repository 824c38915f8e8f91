// The random Fourier projection √(2/k) cos(xΩ + φ), which mixes all of x's columns.
#pragma once

#include "core/views.hpp"

namespace stablefit {

template <class T>
struct Projection {
  Matrix<const T> frequencies;  // (p, k)
  const T* phases;              // (k,)
};

// `out` is (n, k), row-major.
template <class T>
void project(Matrix<const T> x, Projection<T> projection, T* out);

// The gradients of Σ upstream ∘ project(x), each row-major in the shape of its argument. Those with
// a null pointer are not computed. `upstream` is (n, k), row-major.
template <class T>
void project_grad(Matrix<const T> x, Projection<T> projection, const T* upstream, T* grad_x,
                  T* grad_frequencies, T* grad_phases);

}  // namespace stablefit
