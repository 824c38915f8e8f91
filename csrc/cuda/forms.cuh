// A small matrix applied to every row: scores uᵀAu, and products w Au.
//
// A thread owns a row and keeps 32 entries of Au in registers. Tiles of the rows and of A pass
// through shared memory, and all threads of a warp read the same entry of A at once.
#pragma once

#include "cuda/source.cuh"

namespace stablefit::cuda {

constexpr int kFormRows = 128, kFormSide = 32;

template <class T>
struct FormTiles {
  T rows[kFormRows][kFormSide + 1];            // padded, so that a column spans all banks
  alignas(16) T matrix[kFormSide][kFormSide];  // transposed
};

// sums[j] += factor * Σₖ A[first + j, column + k] uₖ. Leaves those columns of u in tiles.rows.
template <class T>
__device__ void add_block(const Source<T>& source, Matrix<const T> a, Index first, Index column,
                          T factor, FormTiles<T>& tiles, T (&sums)[kFormSide]) {
  __syncthreads();
  load_tile<kFormSide>(source, Index{blockIdx.x} * kFormRows, column, tiles.rows);
  for (int e = threadIdx.x; e < kFormSide * kFormSide; e += blockDim.x) {
    const Index j = first + e % kFormSide, k = column + e / kFormSide;
    const bool inside = j < a.rows && k < a.columns;
    tiles.matrix[e / kFormSide][e % kFormSide] =
        inside ? factor * a.data[j * a.row_stride + k * a.column_stride] : 0;
  }
  __syncthreads();
  const int depth = static_cast<int>(smaller(kFormSide, a.columns - column));
  for (int k = 0; k < depth; ++k) {
    const T value = tiles.rows[threadIdx.x][k];
#pragma unroll
    for (int j = 0; j < kFormSide; ++j) sums[j] += tiles.matrix[k][j] * value;
  }
}

// The form is symmetric, so blocks under the diagonal count twice and those above are skipped.
template <class T>
__global__ void __launch_bounds__(kFormRows)
    scores_kernel(Source<T> source, const T* form, T* out) {
  __shared__ FormTiles<T> tiles;
  const Index size = source.size();
  T score = 0;
  for (Index first = 0; first < size; first += kFormSide) {
    T sums[kFormSide] = {};
    for (Index column = 0; column <= first; column += kFormSide) {
      add_block<T>(source, {form, size, size, 1, size}, first, column, column < first ? 2 : 1,
                   tiles, sums);
    }
#pragma unroll
    for (int j = 0; j < kFormSide; ++j) score += sums[j] * tiles.rows[threadIdx.x][j];
  }
  if (global_thread() < source.x.rows) out[global_thread()] = score;
}

template <class T>
__global__ void __launch_bounds__(kFormRows)
    products_kernel(Source<T> source, const T* weights, Matrix<const T> a, T* out) {
  __shared__ FormTiles<T> tiles;
  const Index first = Index{blockIdx.y} * kFormSide, top = Index{blockIdx.x} * kFormRows;
  T sums[kFormSide] = {};
  for (Index column = 0; column < a.columns; column += kFormSide) {
    add_block<T>(source, a, first, column, 1, tiles, sums);
  }
  // Results go through shared memory, so that the stores coalesce.
  const T weight = global_thread() < source.x.rows ? weights[global_thread()] : 0;
#pragma unroll
  for (int j = 0; j < kFormSide; ++j) tiles.rows[threadIdx.x][j] = weight * sums[j];
  __syncthreads();
  for (int e = threadIdx.x; e < kFormRows * kFormSide; e += blockDim.x) {
    const Index i = top + e / kFormSide, j = first + e % kFormSide;
    if (i < source.x.rows && j < a.rows)
      out[i * a.rows + j] = tiles.rows[e / kFormSide][e % kFormSide];
  }
}

// outᵢ = uᵢᵀ form uᵢ.
template <class T>
void scores(Queue queue, Source<T> source, const T* form, T* out) {
  launch(queue, scores_kernel<T>, {ceil_div(source.x.rows, kFormRows)}, kFormRows, source, form,
         out);
}

// outᵢ = wᵢ matrix uᵢ. The matrix is (width, u's size), and it and `out` are row-major.
template <class T>
void products(Queue queue, Source<T> source, const T* weights, const T* matrix, Index width,
              T* out) {
  const Grid grid{ceil_div(source.x.rows, kFormRows), ceil_div(width, kFormSide)};
  const Matrix<const T> a{matrix, width, source.size(), source.size(), 1};
  launch(queue, products_kernel<T>, grid, kFormRows, source, weights, a, out);
}

}  // namespace stablefit::cuda
