// Enough of CUDA to run the kernels' own source on a CPU: a thread for each lane, and real
// barriers. Blocks run one after another, so a static variable serves as shared memory. Nothing
// else orders the lanes, which lets ThreadSanitizer see a missing barrier.
#pragma once

#include <barrier>
#include <cmath>
#include <deque>
#include <functional>
#include <mutex>
#include <numbers>
#include <thread>
#include <vector>

#define __global__
#define __device__
#define __host__
#define __shared__ static
#define __launch_bounds__(...)

namespace stablefit::cuda {

using std::cos;
using std::sin;
using std::sqrt;

template <class T>
T cospi(T x) {
  return static_cast<T>(std::cos(std::numbers::pi * x));
}

struct Position {
  unsigned x, y;
};
inline thread_local Position threadIdx, blockIdx, blockDim, gridDim;

namespace emulation {

struct Warp {
  std::barrier<> barrier{32};
  double slots[2][32];  // used in turn, so that one barrier is enough for a shuffle
};
inline thread_local std::barrier<>* block_barrier;
inline thread_local Warp* warp;
inline thread_local unsigned shuffles;

inline void run(unsigned width, unsigned height, unsigned threads,
                const std::function<void()>& kernel) {
  static std::mutex device;
  const std::lock_guard lock(device);
  std::barrier<> barrier(threads), between_blocks(threads);
  std::deque<Warp> warps((threads + 31) / 32);
  std::vector<std::thread> lanes;
  for (unsigned lane = 0; lane < threads; ++lane) {
    lanes.emplace_back([&, lane] {
      threadIdx = {lane, 0};
      blockDim = {threads, 1};
      gridDim = {width, height};
      block_barrier = &barrier;
      warp = &warps[lane / 32];
      for (unsigned block = 0; block < width * height; ++block) {
        blockIdx = {block % width, block / width};
        kernel();
        between_blocks.arrive_and_wait();
      }
    });
  }
  for (std::thread& lane : lanes) lane.join();
}

}  // namespace emulation

inline void __syncthreads() { emulation::block_barrier->arrive_and_wait(); }

template <class T>
T __shfl_xor_sync(unsigned, T value, int bit) {
  double* slots = emulation::warp->slots[emulation::shuffles++ % 2];
  slots[threadIdx.x % 32] = value;
  emulation::warp->barrier.arrive_and_wait();
  return static_cast<T>(slots[(threadIdx.x % 32) ^ bit]);
}

}  // namespace stablefit::cuda
