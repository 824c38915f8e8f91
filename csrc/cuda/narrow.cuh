// Moments and scores of up to 16 float32 columns. A thread owns whole rows, which go from memory
// straight to its registers, beside the 153 sums or the 153 entries of the form. The next two rows
// are in flight while it works on one. Nothing is shared until the end.
#pragma once

#include <type_traits>

#include "cuda/source.cuh"

namespace stablefit::cuda::narrow {

constexpr int kColumns = 16, kPacks = 4, kEntries = 153;  // of the lower triangle of (1, z)
constexpr int kThreads = 128, kWarps = kThreads / 32, kResident = 2, kAhead = 2;
constexpr Index kMostRows = 1024;  // that a thread adds up in float32

template <class T>
bool suits(const Source<T>& source) {
  return std::is_same_v<T, float> && !source.frequencies && source.width() <= kColumns;
}

inline Index blocks(Queue queue, Index rows) {
  const Index filled = smaller(ceil_div(rows, kThreads), kResident * queue.processors);
  return filled * ceil_div(rows, filled * kThreads * kMostRows);
}

struct Layout {
  static constexpr int kSize = kEntries;
  __device__ static void place(int entry, int& j, int& k) {
    for (j = 0, k = entry; k > j;) k -= ++j;
  }
};

// Calls visit(i, z, weight) for this thread's rows, in order.
template <bool Aligned, class Weight, class Visit>
__device__ void for_rows(const Source<float>& source, Weight weight_of, Visit visit) {
  const Index rows = source.x.rows, step = Index{gridDim.x} * kThreads;
  constexpr int kDepth = Aligned ? kAhead : 1;
  __shared__ Pack<float> shift[kPacks];
  if (threadIdx.x < kColumns) {
    const int j = threadIdx.x;
    shift[j / 4].at[j % 4] = source.shift[j < source.width() ? j : 0];
  }
  __syncthreads();

  Pack<float> ahead[kDepth][kPacks];
  float weight[kDepth] = {};
  const auto fetch = [&](int slot, Index i) {
    const float* row = source.row(i);
#pragma unroll
    for (int j = 0; j < kColumns; j += Aligned ? 4 : 1) {
      const int column = j < source.width() ? j : 0;
      if constexpr (Aligned) {
        ahead[slot][j / 4] = *reinterpret_cast<const Pack<float>*>(row + column);
      } else {
        ahead[slot][j / 4].at[j % 4] = row[column * source.x.column_stride];
      }
    }
    weight[slot] = i < rows ? weight_of(i) : 0;
  };
#pragma unroll
  for (int slot = 0; slot < kDepth; ++slot) fetch(slot, global_thread() + slot * step);
#pragma unroll 1
  for (Index first = global_thread(); first < rows; first += kDepth * step) {
#pragma unroll
    for (int slot = 0; slot < kDepth; ++slot) {
      float z[kColumns];
#pragma unroll
      for (int j = 0; j < kColumns; ++j)
        z[j] = ahead[slot][j / 4].at[j % 4] - shift[j / 4].at[j % 4];
      const float own = weight[slot];
      fetch(slot, first + (slot + kDepth) * step);
      visit(first + slot * step, z, own);
    }
  }
}

// Writes kWarps parts for each block.
template <bool Aligned>
__global__ void __launch_bounds__(kThreads, kResident)
    moments_kernel(Source<float> source, const float* weights, double* parts) {
  float sums[kEntries] = {};
  const auto weight_of = [=](Index i) { return weights[i]; };
  for_rows<Aligned>(source, weight_of, [&](Index, const float* z, float weight) {
    sums[0] += weight;
#pragma unroll
    for (int j = 0; j < kColumns; ++j) {
      const int first = (j + 1) * (j + 2) / 2;
      const float weighted = weight * z[j];
      sums[first] += weighted;
#pragma unroll
      for (int k = 0; k <= j; ++k) sums[first + 1 + k] += weighted * z[k];
    }
  });

  // 32 entries at a time are transposed, so that a lane adds up one entry over its warp.
  __shared__ float staged[32][kThreads + 1];
  const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
#pragma unroll
  for (int first = 0; first < kEntries; first += 32) {
    __syncthreads();
#pragma unroll
    for (int e = 0; e < 32; ++e)
      staged[e][threadIdx.x] = sums[first + e < kEntries ? first + e : 0];
    __syncthreads();
    double total = 0;
    for (int other = 0; other < 32; ++other) total += staged[lane][32 * warp + other];
    if (first + lane < kEntries)
      parts[(Index{blockIdx.x} * kWarps + warp) * kEntries + first + lane] = total;
  }
}

template <bool Aligned>
__global__ void __launch_bounds__(kThreads, kResident)
    scores_kernel(Source<float> source, const float* form, float* out) {
  const int size = source.width() + 1;
  float entries[kEntries];
#pragma unroll
  for (int j = 0; j <= kColumns; ++j) {
#pragma unroll
    for (int k = 0; k <= j; ++k)
      entries[j * (j + 1) / 2 + k] = j < size ? (k < j ? 2 : 1) * form[j * size + k] : 0;
  }
  const auto unweighted = [](Index) { return 1.0f; };
  for_rows<Aligned>(source, unweighted, [&](Index i, const float* z, float) {
    float score = entries[0];
#pragma unroll
    for (int j = 0; j < kColumns; ++j) {
      const int first = (j + 1) * (j + 2) / 2;
      float inner = entries[first];
#pragma unroll
      for (int k = 0; k <= j; ++k) inner += entries[first + 1 + k] * z[k];
      score += inner * z[j];
    }
    if (i < source.x.rows) out[i] = score;
  });
}

}  // namespace stablefit::cuda::narrow
