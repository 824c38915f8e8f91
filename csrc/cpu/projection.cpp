// The cosine is taken of each block of the product while that is in cache. The gradients make the
// angles again, a chunk of rows at a time, so nothing of size (n, k) is kept for them.
#include "cpu/projection.hpp"

#include <algorithm>
#include <cmath>
#include <vector>

#include "core/dispatch.hpp"
#include "cpu/product.hpp"

namespace stablefit {
namespace {

template <class T>
T amplitude_of(Projection<T> projection) {
  return static_cast<T>(std::sqrt(2.0 / projection.frequencies.columns));
}

}  // namespace

template <class T>
void project(Matrix<const T> x, Projection<T> projection, T* out) {
  const TileOps<T>& ops = tile_ops<T>();
  const Index k = projection.frequencies.columns;
  const T amplitude = amplitude_of(projection);
  const auto finish = [&](Matrix<T> block, Index top, Index left) {
    for (Index i = 0; i < block.rows; ++i) {
      const T* next = out + std::min(top + i + block.rows, x.rows - 1) * k + left;
      ops.cosines(projection.phases + left, amplitude, block.columns, &at(block, i, 0), next);
    }
  };
  multiply<T>({x, projection.frequencies}, {out, x.rows, k, k, 1}, finish);
}

template <class T>
void project_grad(Matrix<const T> x, Projection<T> projection, const T* upstream, T* grad_x,
                  T* grad_frequencies, T* grad_phases) {
  const TileOps<T>& ops = tile_ops<T>();
  const Index n = x.rows, p = x.columns, k = projection.frequencies.columns;
  const Index chunk = std::min<Index>(n, 1024);
  const T amplitude = amplitude_of(projection);
  const Workspace<T> room(chunk, k);
  const std::vector<T> ones(chunk, 1);
  if (grad_frequencies) std::fill_n(grad_frequencies, p * k, T{0});
  if (grad_phases) std::fill_n(grad_phases, k, T{0});

  for (Index first = 0; first < n; first += chunk) {
    const Matrix<const T> rows = slice(x, first, chunk);
    multiply<T>({rows, projection.frequencies}, slice(room.out(), 0, rows.rows),
                [&](Matrix<T> block, Index top, Index left) {
                  for (Index i = 0; i < block.rows; ++i) {
                    ops.cosine_slopes(projection.phases + left, amplitude,
                                      upstream + (first + top + i) * k + left, block.columns,
                                      &at(block, i, 0));
                  }
                });
    const Matrix<const T> in_angles = slice(room.in(), 0, rows.rows);
    if (grad_x) {
      multiply<T>({in_angles, transposed(projection.frequencies)},
                  {grad_x + first * p, rows.rows, p, p, 1});
    }
    if (grad_frequencies)
      multiply_add<T>({transposed(rows), in_angles}, {grad_frequencies, p, k, k, 1});
    if (grad_phases)
      multiply_add<T>({{ones.data(), 1, rows.rows, 0, 1}, in_angles}, {grad_phases, 1, k, k, 1});
  }
}

#define STABLEFIT_INSTANTIATE(T)                             \
  template void project(Matrix<const T>, Projection<T>, T*); \
  template void project_grad(Matrix<const T>, Projection<T>, const T*, T*, T*, T*);
STABLEFIT_INSTANTIATE(float)
STABLEFIT_INSTANTIATE(double)

}  // namespace stablefit
