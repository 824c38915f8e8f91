// Σᵢ wᵢ uᵢuᵢᵀ, and the solver's pass, in which wᵢ comes from the row itself.
//
// A block takes one Side × Side tile of the lower triangle and one span of rows. A thread holds
// 4 × 4 sums in registers, in T for a few hundred rows and then in float64. Spans depend only on
// the shape and are added in order, with no atomics, so results repeat exactly.
#pragma once

#include "cuda/forms.cuh"

namespace stablefit::cuda {

constexpr int kMomentThreads = 256, kNarrow = 32, kBroad = 64;

// With a form, wᵢ = clip(uᵢᵀ form uᵢ, low, high) multiplies the row's weight and is written out.
template <class T>
struct Weighting {
  const T* base;  // (n,), or null for ones
  const T* form;
  T low;
  T high;
  T* clipped;  // (n,)
};

struct MomentPlan {
  Index side, tiles, spans, span_rows;

  MomentPlan(Index rows, Index size) : side(size <= kNarrow ? kNarrow : kBroad) {
    tiles = ceil_div(size, side) * (ceil_div(size, side) + 1) / 2;
    span_rows =
        round_up(ceil_div(rows, ceil_div(528, tiles)), 256);  // four blocks for each of 132 SMs
    spans = ceil_div(rows, span_rows);
  }
};

// A narrow tile holds whole rows, so their scores need no pass of their own.
template <class T, int Side>
__global__ void __launch_bounds__(kMomentThreads, 2)
    moments_kernel(Source<T> source, Weighting<T> weighting, Index span_rows, double* parts) {
  constexpr bool kWhole = Side == kNarrow;
  constexpr int kRows = kWhole ? 128 : 32, kAcross = Side / 4, kTeam = kAcross * kAcross;
  constexpr int kTeams = kMomentThreads / kTeam;  // each takes its share of a tile's rows
  __shared__ T left[kRows][Side + 1];
  __shared__ T right[kWhole ? 1 : kRows][Side + 1];
  __shared__ T weights[kRows];
  __shared__ double joined[kWhole ? Side * Side : 1];

  Index tile_row = 0, tile_column = blockIdx.y;
  while (tile_column > tile_row) tile_column -= ++tile_row;
  const int team = threadIdx.x / kTeam, a0 = threadIdx.x % kTeam / kAcross,
            b0 = threadIdx.x % kAcross;
  const Index size = source.size(),
              end = smaller(source.x.rows, (blockIdx.x + Index{1}) * span_rows);

  double totals[4][4] = {};
  for (Index run = blockIdx.x * span_rows; run < end; run += 512) {
    T sums[4][4] = {};
    for (Index row = run; row < smaller(end, run + 512); row += kRows) {
      __syncthreads();
      load_tile<Side>(source, row, tile_row * Side, left);
      if constexpr (!kWhole) load_tile<Side>(source, row, tile_column * Side, right);
      __syncthreads();
      if (threadIdx.x < kRows) {
        const Index i = row + threadIdx.x;
        T weight = i >= end ? 0 : weighting.base ? weighting.base[i] : 1;
        if (weighting.form && i < end) {
          T score = kWhole ? 0 : weighting.clipped[i];
          for (int j = 0; kWhole && j < size; ++j) {
            const T *u = left[threadIdx.x], *form = weighting.form + j * size;
            T inner = 0;
            for (int k = 0; k < j; ++k) inner += form[k] * u[k];
            score += u[j] * (2 * inner + form[j] * u[j]);
          }
          if constexpr (kWhole) {
            score = score < weighting.low    ? weighting.low
                    : score > weighting.high ? weighting.high
                                             : score;
            weighting.clipped[i] = score;
          }
          weight *= score;
        }
        weights[threadIdx.x] = weight;
      }
      __syncthreads();
      for (int r = team; r < kRows; r += kTeams) {
        const T* other = kWhole ? left[r] : right[kWhole ? 0 : r];
#pragma unroll
        for (int a = 0; a < 4; ++a) {
          const T weighted = weights[r] * left[r][a0 + a * kAcross];
#pragma unroll
          for (int b = 0; b < 4; ++b) sums[a][b] += weighted * other[b0 + b * kAcross];
        }
      }
    }
#pragma unroll
    for (int e = 0; e < 16; ++e) totals[e / 4][e % 4] += sums[e / 4][e % 4];
  }

  // The teams add up in turn, and the last one writes both triangles.
  double* out = parts + blockIdx.x * size * size;
  for (int turn = 0; turn < kTeams; ++turn) {
    __syncthreads();
    if (team != turn) continue;
#pragma unroll
    for (int e = 0; e < 16; ++e) {
      const int a = a0 + e / 4 * kAcross, b = b0 + e % 4 * kAcross, at = kWhole ? a * Side + b : 0;
      const double total = totals[e / 4][e % 4] + (turn > 0 ? joined[at] : 0);
      const Index j = tile_row * Side + a, k = tile_column * Side + b;
      if (turn + 1 < kTeams) {
        joined[at] = total;
      } else if (j < size && k <= j) {
        out[j * size + k] = out[k * size + j] = total;
      }
    }
  }
}

template <class T>
__global__ void clip_kernel(T* values, Index count, T low, T high) {
  const Index i = global_thread();
  if (i < count) values[i] = values[i] < low ? low : values[i] > high ? high : values[i];
}

// In doubles.
inline Index moments_workspace(Index rows, Index size) {
  return MomentPlan(rows, size).spans * size * size;
}

template <class T>
void moments(Queue queue, Source<T> source, Weighting<T> weighting, double* workspace,
             double* out) {
  const Index rows = source.x.rows, size = source.size();
  const MomentPlan plan(rows, size);
  if (weighting.form && plan.side == kBroad) {
    scores(queue, source, weighting.form, weighting.clipped);
    launch(queue, clip_kernel<T>, {ceil_div(rows, 256)}, 256, weighting.clipped, rows,
           weighting.low, weighting.high);
  }
  launch(queue, plan.side == kNarrow ? moments_kernel<T, kNarrow> : moments_kernel<T, kBroad>,
         {plan.spans, plan.tiles}, kMomentThreads, source, weighting, plan.span_rows, workspace);
  launch(queue, sum_parts<double>, {ceil_div(size * size, 64)}, 64, workspace, plan.spans,
         size * size, out);
}

}  // namespace stablefit::cuda
