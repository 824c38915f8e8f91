// Random Fourier features and their gradients. Neighbouring threads take neighbouring features.
#pragma once

#include "cuda/source.cuh"

namespace stablefit::cuda {

constexpr int kRffThreads = 128;

template <class T>
struct Fourier {
  Matrix<const T> x;
  const T* frequencies;  // (p, count)
  const T* phases;
  Index count;

  __host__ __device__ Index features() const { return x.columns * count; }
  __device__ T input(Index i, Index column) const {
    return x.data[i * x.row_stride + column * x.column_stride];
  }
  __device__ T angle(T value, Index f) const { return frequencies[f] * value + phases[f]; }
  __device__ T slope(T value, Index f) const {
    return static_cast<T>(-kRootTwo) * sin(angle(value, f));
  }
};

template <class T>
__global__ void rff_kernel(Fourier<T> fourier, T* out) {
  const Index e = global_thread(), i = e / fourier.features(), f = e - i * fourier.features();
  if (i >= fourier.x.rows) return;
  out[e] = static_cast<T>(kRootTwo) * cos(fourier.angle(fourier.input(i, f / fourier.count), f));
}

template <class T>
__global__ void rff_grad_x_kernel(Fourier<T> fourier, const T* upstream, T* out) {
  const Index e = global_thread(), i = e / fourier.x.columns, j = e - i * fourier.x.columns;
  if (i >= fourier.x.rows) return;
  const T value = fourier.input(i, j);
  T sum = 0;
  for (Index f = j * fourier.count; f < (j + 1) * fourier.count; ++f) {
    sum += upstream[i * fourier.features() + f] * fourier.slope(value, f) * fourier.frequencies[f];
  }
  out[e] = sum;
}

// A thread sums one feature over one span of rows.
template <class T>
__global__ void rff_grad_waves_kernel(Fourier<T> fourier, const T* upstream, Index span_rows,
                                      double* parts) {
  const Index q = fourier.features(), e = global_thread(), span = e / q, f = e - span * q;
  const Index first = span * span_rows, column = f / fourier.count;
  if (first >= fourier.x.rows) return;
  double in_frequency = 0, in_phase = 0;
  for (Index i = first; i < smaller(fourier.x.rows, first + span_rows); ++i) {
    const T value = fourier.input(i, column),
            in_angle = upstream[i * q + f] * fourier.slope(value, f);
    in_frequency += in_angle * value;
    in_phase += in_angle;
  }
  parts[2 * span * q + f] = in_frequency;
  parts[(2 * span + 1) * q + f] = in_phase;
}

inline Index rff_span_rows(Index rows, Index features) {
  return round_up(ceil_div(rows, smaller(2048, ceil_div(1 << 18, features))), 16);
}

// In doubles.
inline Index rff_workspace(Index rows, Index features) {
  return 2 * features * ceil_div(rows, rff_span_rows(rows, features));
}

// `out` is (n, p * count), row-major.
template <class T>
void rff(Queue queue, Fourier<T> fourier, T* out) {
  const Grid grid{ceil_div(fourier.x.rows * fourier.features(), kRffThreads)};
  launch(queue, rff_kernel<T>, grid, kRffThreads, fourier, out);
}

// All row-major. `grad_waves` is (2, p, count): in the frequencies, then in the phases.
template <class T>
void rff_grad(Queue queue, Fourier<T> fourier, const T* upstream, double* workspace, T* grad_x,
              T* grad_waves) {
  const Index n = fourier.x.rows, q = fourier.features();
  const Index span_rows = rff_span_rows(n, q), spans = ceil_div(n, span_rows);
  const auto grid = [](Index threads) { return Grid{ceil_div(threads, kRffThreads)}; };
  launch(queue, rff_grad_x_kernel<T>, grid(n * fourier.x.columns), kRffThreads, fourier, upstream,
         grad_x);
  launch(queue, rff_grad_waves_kernel<T>, grid(spans * q), kRffThreads, fourier, upstream,
         span_rows, workspace);
  launch(queue, sum_parts<T>, grid(2 * q), kRffThreads, workspace, spans, 2 * q, grad_waves);
}

}  // namespace stablefit::cuda
