// A batch's whole solve in one block: the descent of core/descent.hpp, run by every thread at once.
#pragma once

#include "core/descent.hpp"
#include "cuda/platform.cuh"

namespace stablefit::cuda {

constexpr int kDescentThreads = 128;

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
    __shared__ double by_warp[N][kDescentThreads / 32];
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

// q is symmetric and (batch + 1)², and its last row has a fixed weight of 1.
template <class T>
__global__ void __launch_bounds__(kDescentThreads, 1)
    descent_kernel(const T* q, Index batch, WeightLimits limits, int max_iter, double* workspace,
                   double* out) {
  const BlockTeam team{batch};
  const auto quadratic = [&](const double* weights, double* slope) {
    const T* fixed = q + batch * (batch + 1);
    double value[1] = {};
    __syncthreads();  // the only place where a thread reads what others own
    team.each([&](Index i) {
      double sum = fixed[i];
      for (Index l = 0; l < batch; ++l) sum += q[l * (batch + 1) + i] * weights[l];
      slope[i] = sum;
      value[0] += weights[i] * (sum + fixed[i]);
    });
    team.reduce(value, Add{});
    return value[0] + fixed[batch];
  };
  const Values values = stablefit::descend(team, quadratic, limits, max_iter, workspace, out);
  if (threadIdx.x == 0) {
    out[batch] = values.before;
    out[batch + 1] = values.after;
  }
}

// The workspace holds kDescentVectors * batch doubles. `out` gets the weights, then the value at
// uniform weights and at those.
template <class T>
void descend(Queue queue, const T* q, Index batch, WeightLimits limits, int max_iter,
             double* workspace, double* out) {
  const int threads = static_cast<int>(smaller(kDescentThreads, round_up(batch, 32)));
  launch(queue, descent_kernel<T>, {1}, threads, q, batch, limits, max_iter, workspace, out);
}

}  // namespace stablefit::cuda
