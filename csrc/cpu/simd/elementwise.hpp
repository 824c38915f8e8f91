// Functions of one value at a time.
#pragma once

#include "cpu/simd/vector.hpp"

namespace stablefit {
namespace {

// A branch-free binary search in every lane, for kDepth vectors at once to hide its latency.
// `left` ends as the last knot at or under x, and `index` as its number.
template <class T, int Level = 1>
STABLEFIT_INLINE void find_knots(const T* tree, const Vec<T> (&x)[kDepth], Vec<T> (&left)[kDepth],
                                 IntVec<T> (&index)[kDepth]) {
  if constexpr (Level < kKnots) {
    STABLEFIT_UNROLL
    for (int v = 0; v < kDepth; ++v) {
      const Vec<T> knot = lookup<Level>(tree + Level, index[v]);
      const IntVec<T> doubled = index[v] + index[v];
      left[v] = x[v] >= knot ? knot : left[v];
      index[v] = x[v] >= knot ? doubled + 1 : doubled;
    }
    find_knots<T, 2 * Level>(tree, x, left, index);
  }
}

template <class T>
void interpolate(const KnotTable<T>* tables, Tile<T> tile) {
  for (Index j = 0; j < tile.columns; ++j) {
    const KnotTable<T>& table = tables[j];
    for (Index i = 0; i < tile.rows; i += kDepth * kLanes<T>) {
      T* strip = tile.data + j * tile.stride + i;
      Vec<T> x[kDepth], left[kDepth];
      IntVec<T> index[kDepth] = {};
      STABLEFIT_UNROLL
      for (int v = 0; v < kDepth; ++v) {
        x[v] = clip(load(strip + v * kLanes<T>), table.tree[0], table.last);
        left[v] = broadcast(table.tree[0]);
      }
      find_knots(table.tree, x, left, index);
      STABLEFIT_UNROLL
      for (int v = 0; v < kDepth; ++v) {
        const Vec<T> rise = (x[v] - left[v]) * lookup<kKnots>(table.slopes, index[v]);
        store(strip + v * kLanes<T>, lookup<kKnots>(table.values, index[v]) + rise);
      }
    }
  }
}

template <class T>
void extremes(const T* values, Index count, T* ends) {
  Vec<T> low = broadcast(values[0]), high = low;
  IntVec<T> gap{};
  const auto add = [&](Vec<T> value) {
    low = value < low ? value : low;
    high = value > high ? value : high;
    gap |= value != value;
  };
  Index i = 0;
  for (; i + kLanes<T> <= count; i += kLanes<T>) add(load(values + i));
  for (; i < count; ++i) add(broadcast(values[i]));
  ends[0] = ends[1] = values[0];
  for (int lane = 0; lane < kLanes<T>; ++lane) {
    if (gap[lane]) return void(ends[0] = ends[1] = static_cast<T>(__builtin_nan("")));
    ends[0] = low[lane] < ends[0] ? low[lane] : ends[0];
    ends[1] = high[lane] > ends[1] ? high[lane] : ends[1];
  }
}

}  // namespace
}  // namespace stablefit
