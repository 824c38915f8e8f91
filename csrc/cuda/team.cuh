// A block as the team of core/descent.hpp: every thread runs the same steps, on its own entries.
#pragma once

#include "core/descent.hpp"
#include "cuda/platform.cuh"

namespace stablefit::cuda {

constexpr int kTeamThreads = 128;

// Thread t owns the entries t, t + blockDim.x, ... of every vector. All threads get the same bits
// from a reduction, so they take the same branches.
struct BlockTeam {
  Index size;

  template <class F>
  __device__ void each(F f) const {
    for (Index i = threadIdx.x; i < size; i += blockDim.x) f(i);
  }

  template <int N, class Join>
  __device__ void reduce(double (&values)[N], Join join) const {
    __shared__ double by_warp[N][kTeamThreads / 32];
#pragma unroll
    for (int v = 0; v < N; ++v) {
      for (int bit = 16; bit > 0; bit /= 2)
        values[v] = join(values[v], __shfl_xor_sync(~0u, values[v], bit));
      if (threadIdx.x % 32 == 0) by_warp[v][threadIdx.x / 32] = values[v];
    }
    __syncthreads();
#pragma unroll
    for (int v = 0; v < N; ++v) {
      values[v] = by_warp[v][0];
      for (unsigned warp = 1; warp < blockDim.x / 32; ++warp)
        values[v] = join(values[v], by_warp[v][warp]);
    }
    __syncthreads();
  }
};

}  // namespace stablefit::cuda
