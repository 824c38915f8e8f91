// What the kernels need from their surroundings: nvcc's, or the emulation's on a CPU.
#pragma once

#include <atomic>
#include <cstdint>
#include <stdexcept>
#include <string>

#include "core/views.hpp"

#ifdef __CUDACC__
#include <cuda_runtime.h>
#else
#include "cuda/emulation/runtime.hpp"
#endif

namespace stablefit::cuda {

struct Queue {
  int device;
  std::uintptr_t stream;
  Index processors;  // the GPU's multiprocessors
};

struct Grid {
  Index x;
  Index y = 1;
};

#ifdef __CUDACC__
inline void check(cudaError_t status, const char* action) {
  if (status == cudaSuccess) return;
  throw std::runtime_error(std::string("CUDA failed to ") + action + ": " +
                           cudaGetErrorString(status));
}
#endif

inline std::atomic<Index> launches = 0;

template <class... Parameters, class... Arguments>
void launch([[maybe_unused]] Queue queue, void (*kernel)(Parameters...), Grid grid, int threads,
            Arguments... arguments) {
  if (grid.x < 1 || grid.x > INT32_MAX || grid.y < 1 || grid.y > 65535) {
    throw std::invalid_argument("the problem is empty, or too large for one CUDA launch");
  }
  ++launches;
#ifdef __CUDACC__
  check(cudaSetDevice(queue.device), "select the device");
  kernel<<<dim3(grid.x, grid.y), threads, 0, reinterpret_cast<cudaStream_t>(queue.stream)>>>(
      arguments...);
  check(cudaGetLastError(), "launch a kernel");
#else
  emulation::run(grid.x, grid.y, threads, [&] { kernel(arguments...); });
#endif
}

__host__ __device__ constexpr Index smaller(Index a, Index b) { return a < b ? a : b; }

// This thread's number in a one-dimensional grid, in 64 bits.
__device__ inline Index global_thread() { return Index{blockIdx.x} * blockDim.x + threadIdx.x; }

// out[e] = Σ parts[s * size + e], over s in order, so that the result repeats exactly.
template <class T>
__global__ void sum_parts(const double* parts, Index count, Index size, T* out) {
  const Index e = global_thread();
  if (e >= size) return;
  double sum = 0;
  for (Index s = 0; s < count; ++s) sum += parts[s * size + e];
  out[e] = static_cast<T>(sum);
}

}  // namespace stablefit::cuda
