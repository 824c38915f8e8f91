// Random Fourier features: column j * k + m of the output is √2 cos(ω_jm x_j + φ_jm).
#pragma once

#include "core/views.hpp"

namespace stablefit {

template <class T>
struct Spectrum {
  const T* frequencies;  // (p, count)
  const T* phases;       // (p, count)
  Index count;
};

// `out` is (n, p * count), row-major or column-major.
template <class T>
void rff(Matrix<const T> x, Spectrum<T> spectrum, Matrix<T> out);

// The gradients of Σ upstream ∘ rff(x), each row-major in the shape of its argument.
template <class T>
void rff_grad(Matrix<const T> x, Spectrum<T> spectrum, Matrix<const T> upstream, T* grad_x,
              T* grad_frequencies, T* grad_phases);

}  // namespace stablefit
