// Rows as the kernels see them: u = (1, features), made from the raw rows as a tile is loaded.
#pragma once

#include "core/tile_ops.hpp"
#include "cuda/platform.cuh"

namespace stablefit::cuda {

// Each stage is skipped if its pointer is null.
template <class T>
struct Source {
  Matrix<const T> x;
  const Affine<T>* affine;  // (p,)
  const T* knots;           // (p, 2, kKnots): positions, then values
  const Wave<T>* waves;     // (p, count)
  int count;                // features for each column

  __host__ __device__ Index size() const { return 1 + x.columns * count; }

  // Entry j of u for row i. 0 outside the matrix.
  __device__ T at(Index i, Index j) const {
    if (i >= x.rows || j >= size()) return 0;
    if (j == 0) return 1;
    const int feature = static_cast<int>(j - 1), column = count == 1 ? feature : feature / count;
    T value = x.data[i * x.row_stride + column * x.column_stride];
    if (affine)
      value = (value - affine[column].shift) * affine[column].scale + affine[column].offset;
    if (knots) value = interpolate(knots + column * 2 * kKnots, value);
    if (waves) {
      const Wave<T> wave = waves[feature];
      value = wave.amplitude * cos(wave.frequency * value + wave.phase) + wave.offset;
    }
    return value;
  }

  __device__ static T interpolate(const T* positions, T value) {
    const T* values = positions + kKnots;
    int left = 0;
    for (int step = kKnots / 2; step > 0; step /= 2)
      left += value >= positions[left + step] ? step : 0;
    if (left == kKnots - 1 || value <= positions[left]) return values[left];
    const T half = 0.5, from = half * positions[left];  // halved, so that no difference overflows
    const T share = (half * value - from) / (half * positions[left + 1] - from);
    return values[left] + share * (values[left + 1] - values[left]);
  }
};

// Fills tile[r][c] with u's entry (row + r, column + c). Neighbouring threads read neighbouring
// addresses in either memory order.
template <int Columns, class T, int Rows, int Pitch>
__device__ void load_tile(const Source<T>& source, Index row, Index column,
                          T (&tile)[Rows][Pitch]) {
  const bool by_column = source.x.row_stride == 1;
  for (int e = threadIdx.x; e < Rows * Columns; e += blockDim.x) {
    const int r = by_column ? e % Rows : e / Columns, c = by_column ? e / Rows : e % Columns;
    tile[r][c] = source.at(row + r, column + c);
  }
}

}  // namespace stablefit::cuda
