// A step of StableNet's weigher in five launches, none of which needs an answer from the host:
// features, the matrix Q of cpu/batch.cpp, the memory folded into Q, the descent, and the memory's
// update. A bad value is noted in `status`; the weights are then 1, and the memory stays as it was.
#pragma once

#include "cuda/source.cuh"
#include "cuda/team.cuh"

namespace stablefit::cuda {

template <class T>
struct Memory {
  T *features, *weights;
  T* variance;  // the share of a row's variance that a slot has kept, and 0 while it is empty
  std::int64_t* steps;
  Index size;
  bool is_queue;
  double momentum;
};

enum Status { kEss, kBefore, kAfter, kBadRow, kBadColumn, kBadValue, kStatusSize };

template <class T>
struct Step {
  Matrix<const T> x;
  Memory<T> memory;
  const T *frequencies, *phases;  // (p, count)
  int count;
  double largest;  // value that the memory can hold
  WeightLimits limits;
  int max_iter;
  double* workspace;
  T* weights;
  double* status;

  __host__ __device__ Index rows() const { return x.rows + memory.size; }
  __device__ T input(Index i, Index j) const {
    return x.data[i * x.row_stride + j * x.column_stride];
  }
  __device__ bool is_filled(Index i) const { return i < x.rows || memory.variance[i - x.rows] > 0; }

  // The workspace. `old` is a copy of the memory, with each slot's weight and variance at its end.
  __host__ __device__ Index size_of_z() const {
    return (x.columns * count * rows() * sizeof(T) + 7) / 8;
  }
  __device__ T* z() const { return reinterpret_cast<T*>(workspace); }  // (features, rows)
  __device__ double* q() const { return workspace + size_of_z(); }
  __device__ double* fixed() const { return q() + rows() * rows(); }
  __device__ double* bad_rows() const { return fixed() + rows(); }  // each column's first, or -1
  __device__ double* old() const { return bad_rows() + x.columns; }
  __device__ double* solved() const { return old() + memory.size * (x.columns + 2); }
  Index workspace_size() const {
    return size_of_z() + rows() * (rows() + 1) + x.columns + memory.size * (x.columns + 2) +
           (1 + kDescentVectors) * x.rows;
  }
};

// The map to mean 0 and variance 1 over the filled rows, or to 0 for what varies only by `noise`.
struct Standardiser {
  double mean, factor;

  template <class T, class Value>
  __device__ Standardiser(const Step<T>& step, double origin, double noise, Value value) {
    const BlockTeam team{step.rows()};
    double sums[3] = {};
    team.each([&](Index i) {
      if (!step.is_filled(i)) return;
      const double gap = value(i) - origin;
      sums[0] += 1;
      sums[1] += gap;
      sums[2] += gap * gap;
    });
    team.reduce(sums, Add{});
    const double offset = sums[1] / sums[0], variance = sums[2] / sums[0] - offset * offset;
    mean = origin + offset;
    factor = variance > noise * noise ? 1 / sqrt(variance) : 0;
  }
  __device__ double operator()(double value) const { return (value - mean) * factor; }
};

// A warp for each column.
template <class T>
__global__ void __launch_bounds__(32) step_features_kernel(Step<T> step) {
  const Index j = blockIdx.x, batch = step.x.rows, p = step.x.columns, n = step.rows();
  const BlockTeam team{n};
  const Memory<T>& memory = step.memory;
  const T first = step.input(0, j);
  double found[2] = {-HUGE_VAL, 0}, past[2] = {};  // minus the first bad row; whether x varies
  team.each([&](Index i) {
    if (i < batch) {
      const T value = step.input(i, j);
      if (!(std::fabs(value) <= step.largest)) found[0] = Larger{}(found[0], -i);
      if (value != first) found[1] = 1;
    } else {
      const T value = memory.features[(i - batch) * p + j];
      step.old()[(i - batch) * (p + 2) + j] = value;
      past[0] += step.is_filled(i);
      past[1] += step.is_filled(i) ? value : 0;
    }
  });
  team.reduce(found, Larger{});
  team.reduce(past, Add{});
  if (threadIdx.x == 0) step.bad_rows()[j] = found[0] > -HUGE_VAL ? -found[0] : -1;

  // An average is spread out again to the variance that averaging took from it.
  const auto column = [&](Index i) -> double {
    if (i < batch) return step.input(i, j);
    const double stored = memory.features[(i - batch) * p + j], mean = past[1] / past[0];
    if (memory.is_queue) return stored;
    return found[1] ? mean + (stored - mean) / sqrt(double{memory.variance[i - batch]}) : first;
  };
  const Standardiser standard(step, first, 0, column);
  T* z = step.z() + j * step.count * n;
  T* values = z + (step.count - 1) * n;  // the last wave takes their place
  team.each([&](Index i) { values[i] = step.is_filled(i) ? standard(column(i)) : 0; });
  for (Index f = j * step.count; f < (j + 1) * step.count; ++f, z += n) {
    const auto wave = [&](T value) {
      const T angle = step.frequencies[f] * value + step.phases[f];
      return static_cast<T>(kRootTwo) * cospi(angle * static_cast<T>(kOverPi));
    };
    team.each([&](Index i) { z[i] = wave(values[i]); });
    const Standardiser unit(step, wave(0), 1e-4, [&](Index i) { return z[i]; });
    team.each([&](Index i) { z[i] = step.is_filled(i) ? unit(z[i]) : 0; });
  }
}

constexpr int kGramSide = 32, kGramDepth = 64, kGramThreads = 256;

// Q = K + K ∘ K − Σⱼ Kⱼ ∘ Kⱼ, where Kⱼ is the Gram matrix of column j's features and K = Σ Kⱼ.
template <class T>
__global__ void __launch_bounds__(kGramThreads) step_gram_kernel(Step<T> step) {
  __shared__ T tiles[2][kGramDepth][kGramSide];
  const Index n = step.rows(), features = step.x.columns * step.count;
  const Index top = Index{blockIdx.x} * kGramSide, side = Index{blockIdx.y} * kGramSide;
  const int down = threadIdx.x / 16 * 2, across = threadIdx.x % 16 * 2;
  T gram[4] = {}, squares[4] = {}, own[4] = {};
  for (Index first = 0, left = step.count; first < features; first += kGramDepth) {
    __syncthreads();
#pragma unroll
    for (int e = threadIdx.x; e < kGramDepth * kGramSide; e += kGramThreads) {
      const int f = e / kGramSide, r = e % kGramSide;
      const T* z = step.z() + smaller(first + f, features - 1) * n;
      tiles[0][f][r] = z[smaller(top + r, n - 1)];
      tiles[1][f][r] = z[smaller(side + r, n - 1)];
    }
    __syncthreads();
    const int depth = static_cast<int>(smaller(kGramDepth, features - first));
    for (int f = 0; f < depth; ++f) {
#pragma unroll
      for (int e = 0; e < 4; ++e) own[e] += tiles[0][f][down + e / 2] * tiles[1][f][across + e % 2];
      if (--left > 0) continue;
      left = step.count;
#pragma unroll
      for (int e = 0; e < 4; ++e) {
        gram[e] += own[e];
        squares[e] += own[e] * own[e];
        own[e] = 0;
      }
    }
  }
#pragma unroll
  for (int e = 0; e < 4; ++e) {
    const Index i = top + down + e / 2, l = side + across + e % 2;
    if (i < n && l < n) step.q()[i * n + l] = gram[e] * (1.0 + gram[e]) - squares[e];
  }
}

// The memory's weights are fixed, so its rows of Q add up to one.
template <class T>
__global__ void step_fold_kernel(Step<T> step) {
  const Index i = global_thread(), n = step.rows(), batch = step.x.rows, p = step.x.columns;
  if (i >= n) return;
  double sum = 0;
  for (Index l = batch; l < n; ++l) sum += step.memory.weights[l - batch] * step.q()[l * n + i];
  step.fixed()[i] = sum;
  if (i < batch) return;
  step.old()[(i - batch) * (p + 2) + p] = step.memory.weights[i - batch];
  step.old()[(i - batch) * (p + 2) + p + 1] = step.memory.variance[i - batch];
}

// One block.
template <class T>
__global__ void __launch_bounds__(kTeamThreads, 1) step_descent_kernel(Step<T> step) {
  const Index n = step.rows(), batch = step.x.rows, p = step.x.columns;
  const BlockTeam team{batch};
  const double *q = step.q(), *fixed = step.fixed();
  double bad[1] = {-HUGE_VAL}, past[2] = {};  // minus the first bad place; Q's corner, Σ weights
  BlockTeam{p}.each([&](Index j) {
    if (step.bad_rows()[j] >= 0) bad[0] = Larger{}(bad[0], -(step.bad_rows()[j] * p + j));
  });
  BlockTeam{n - batch}.each([&](Index l) {
    past[0] += step.memory.weights[l] * fixed[batch + l];
    past[1] += step.memory.weights[l];
  });
  team.reduce(bad, Larger{});
  team.reduce(past, Add{});

  const auto quadratic = [&](const double* weights, double* slope) {
    double value[1] = {};
    __syncthreads();  // the only place where a thread reads what others own
    team.each([&](Index i) {
      double sum = fixed[i];
      for (Index l = 0; l < batch; ++l) sum += q[l * n + i] * weights[l];
      slope[i] = sum;
      value[0] += weights[i] * (sum + fixed[i]);
    });
    team.reduce(value, Add{});
    return value[0] + past[0];
  };
  const bool is_bad = bad[0] > -HUGE_VAL;
  double *solved = step.solved(), squares[1] = {};
  Values values{0, 0};
  team.each([&](Index i) { solved[i] = 1; });
  if (!is_bad && p > 1)
    values = descend(team, quadratic, step.limits, step.max_iter, solved + batch, solved);
  team.each([&](Index i) {
    step.weights[i] = static_cast<T>(solved[i]);
    squares[0] += solved[i] * solved[i];
  });
  team.reduce(squares, Add{});

  if (threadIdx.x > 0) return;
  const double total = batch + past[1], features = 1.0 * p * step.count;
  const double terms = total * total * features * (features - step.count + 1);
  const Index place = is_bad ? static_cast<Index>(-bad[0]) : 0;
  step.status[kEss] = batch / squares[0];
  step.status[kBefore] = Larger{}(values.before, 0) / terms;
  step.status[kAfter] = Larger{}(values.after, 0) / terms;
  step.status[kBadRow] = is_bad ? place / p : -1;
  step.status[kBadColumn] = place % p;
  step.status[kBadValue] = step.input(place / p, place % p);
}

// A thread for each value of `old`, and one more to count the step.
template <class T>
__global__ void step_remember_kernel(Step<T> step) {
  const Memory<T>& memory = step.memory;
  const Index p = step.x.columns, e = global_thread(), slot = e / (p + 2), j = e % (p + 2);
  if (step.status[kBadRow] >= 0) return;
  if (e == memory.size * (p + 2)) ++*memory.steps;
  if (slot >= memory.size) return;
  double value = step.old()[e];
  if (slot < step.x.rows) {
    const bool blends = !memory.is_queue && step.old()[slot * (p + 2) + p + 1] > 0;
    const double kept = blends ? memory.momentum : 0;
    const double fresh = j < p ? step.input(slot, j) : step.weights[slot];
    value =
        j <= p ? kept * value + (1 - kept) * fresh : kept * kept * value + (1 - kept) * (1 - kept);
  } else if (memory.is_queue) {
    value = step.old()[e - step.x.rows * (p + 2)];
  }
  (j < p    ? memory.features[slot * p + j]
   : j == p ? memory.weights[slot]
            : memory.variance[slot]) = static_cast<T>(value);
}

template <class T>
void weigh(Queue queue, Step<T> step, bool remember) {
  const Index n = step.rows(), tiles = ceil_div(n, kGramSide);
  const int team = static_cast<int>(smaller(kTeamThreads, round_up(step.x.rows, 32)));
  launch(queue, step_features_kernel<T>, {step.x.columns}, 32, step);
  launch(queue, step_gram_kernel<T>, {tiles, tiles}, kGramThreads, step);
  launch(queue, step_fold_kernel<T>, {ceil_div(n, 32)}, 32, step);
  launch(queue, step_descent_kernel<T>, {1}, team, step);
  const Index values = step.memory.size * (step.x.columns + 2) + 1;
  if (remember) launch(queue, step_remember_kernel<T>, {ceil_div(values, 128)}, 128, step);
}

}  // namespace stablefit::cuda
