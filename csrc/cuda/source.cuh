// Rows as the kernels see them: z = features − shift, in packs of 16 bytes.
//
// An aligned source is read with one load for each pack. Any other takes the checked path, an
// element at a time, which also makes Fourier features. Indices past the end are clamped, so no
// load has a branch: such rows get no weight, and such columns meet zeros or are left out of the
// result.
#pragma once

#include "cuda/platform.cuh"

namespace stablefit::cuda {

constexpr double kRootTwo = 1.41421356237309504880, kOverPi = 0.31830988618379067154;

template <class T>
struct alignas(16) Pack {
  static constexpr int kSize = 16 / sizeof(T);
  T at[kSize];
};

template <class T>
bool is_aligned(const T* address) {
  return reinterpret_cast<std::uintptr_t>(address) % 16 == 0;
}

template <class T>
struct Source {
  Matrix<const T> x;
  const T* shift;        // for each feature
  const T* frequencies;  // (p, count), or null if the features are the columns
  const T* phases;
  int count;

  __host__ __device__ int width() const { return static_cast<int>(x.columns) * count; }
  int packs() const { return static_cast<int>(ceil_div(width(), Pack<T>::kSize)); }
  bool aligned() const {
    return !frequencies && x.column_stride == 1 && is_aligned(x.data) && is_aligned(shift) &&
           x.columns % Pack<T>::kSize == 0 && x.row_stride % Pack<T>::kSize == 0;
  }
  __device__ const T* row(Index i) const { return x.data + smaller(i, x.rows - 1) * x.row_stride; }
};

// What is needed to read one pack of any row. `load` may run long before `finish`.
template <class T, bool Aligned>
struct Reader;

template <class T>
struct Reader<T, true> {
  int first;
  Pack<T> shift;

  Reader() = default;
  __device__ Reader(const Source<T>& source, int pack) {
    first = pack * Pack<T>::kSize < source.width() ? pack * Pack<T>::kSize : 0;
    shift = *reinterpret_cast<const Pack<T>*>(source.shift + first);
  }
  __device__ Pack<T> load(const Source<T>&, const T* row) const {
    return *reinterpret_cast<const Pack<T>*>(row + first);
  }
  __device__ Pack<T> finish(const Source<T>&, Pack<T> values) const {
#pragma unroll
    for (int e = 0; e < Pack<T>::kSize; ++e) values.at[e] -= shift.at[e];
    return values;
  }
};

template <class T>
struct Reader<T, false> {
  int columns[Pack<T>::kSize];
  Pack<T> shift, frequency = {}, phase = {};

  Reader() = default;
  __device__ Reader(const Source<T>& source, int pack) {
#pragma unroll
    for (int e = 0; e < Pack<T>::kSize; ++e) {
      const int f = pack * Pack<T>::kSize + e < source.width() ? pack * Pack<T>::kSize + e : 0;
      columns[e] = f;
      shift.at[e] = source.shift[f];
      if (!source.frequencies) continue;
      columns[e] /= source.count;
      frequency.at[e] = source.frequencies[f];
      phase.at[e] = source.phases[f];
    }
  }
  __device__ Pack<T> load(const Source<T>& source, const T* row) const {
    Pack<T> values;
#pragma unroll
    for (int e = 0; e < Pack<T>::kSize; ++e)
      values.at[e] = row[columns[e] * source.x.column_stride];
    return values;
  }
  __device__ Pack<T> finish(const Source<T>& source, Pack<T> values) const {
#pragma unroll
    for (int e = 0; e < Pack<T>::kSize; ++e) {
      // cospi reduces any angle in a few instructions, where cos calls a routine with a stack.
      const T turns = (frequency.at[e] * values.at[e] + phase.at[e]) * static_cast<T>(kOverPi);
      if (source.frequencies) values.at[e] = static_cast<T>(kRootTwo) * cospi(turns);
      values.at[e] -= shift.at[e];
    }
    return values;
  }
};

}  // namespace stablefit::cuda
