// Forms and moments that involve only a tile's leading columns: the ones, and a treatment.
//
// For `count` such columns they cost `count` products for each value, where a whole triangle costs
// half as many as the tile has columns.
#pragma once

#include "cpu/simd/prefetch.hpp"

namespace stablefit {
namespace {

template <class T>
void leading_form(Tile<T> tile, const T* slopes, Index count, T* out, Lookahead ahead) {
  constexpr Index kRun = kDepth * kLanes<T>;
  Prefetcher prefetcher(ahead, tile.rows / kRun);
  for (Index i = 0; i < tile.rows; i += kRun) {
    prefetcher.step();
    Vec<T> total[kDepth] = {};
    for (Index a = 0; a < count; ++a) {
      Vec<T> inner[kDepth] = {};
      for (Index j = a; j < tile.columns; ++j) {
        const T slope = slopes[a * tile.columns + j];
        STABLEFIT_UNROLL
        for (int v = 0; v < kDepth; ++v)
          inner[v] += slope * load(tile.data + j * tile.stride + i + v * kLanes<T>);
      }
      STABLEFIT_UNROLL
      for (int v = 0; v < kDepth; ++v)
        total[v] += inner[v] * load(tile.data + a * tile.stride + i + v * kLanes<T>);
    }
    STABLEFIT_UNROLL
    for (int v = 0; v < kDepth; ++v) store(out + i + v * kLanes<T>, total[v]);
  }
}

template <class T>
STABLEFIT_INLINE T sum_parts(const Vec<T> (&parts)[kDepth]) {
  return sum_lanes<T>(parts[0] + parts[1] + (parts[2] + parts[3]));
}

template <class T>
void add_leading_moments(Tile<T> tile, const T* weights, Index count, T* panel, T* sums,
                         Lookahead ahead) {
  Prefetcher prefetcher(ahead, count * tile.columns - count * (count - 1) / 2);
  for (Index a = 0; a < count; ++a) {
    for (Index i = 0; i < tile.rows; i += kLanes<T>)
      store(panel + i, load(weights + i) * load(tile.data + a * tile.stride + i));
    for (Index j = a; j < tile.columns; ++j) {
      prefetcher.step();
      const T* column = tile.data + j * tile.stride;
      Vec<T> parts[kDepth] = {};
      for (Index i = 0; i < tile.rows;) {
        STABLEFIT_UNROLL
        for (int v = 0; v < kDepth; ++v, i += kLanes<T>)
          parts[v] += load(panel + i) * load(column + i);
      }
      sums[a * tile.columns + j] += sum_parts<T>(parts);
    }
  }
}

template <class T>
void add_group_sums(Tile<T> tile, const T* weights, const T* codes, T group, T* panel, T* sums,
                    Lookahead ahead) {
  Prefetcher prefetcher(ahead, tile.columns);
  Vec<T> weight_squares{};
  for (Index i = 0; i < tile.rows; i += kLanes<T>) {
    const Vec<T> weight = load(codes + i) == group ? load(weights + i) : Vec<T>{};
    weight_squares += weight * weight;
    store(panel + i, weight);
  }
  sums[2 * tile.columns] += sum_lanes<T>(weight_squares);
  for (Index j = 0; j < tile.columns; ++j) {
    prefetcher.step();
    const T* column = tile.data + j * tile.stride;
    Vec<T> firsts[kDepth] = {}, seconds[kDepth] = {};
    for (Index i = 0; i < tile.rows;) {
      STABLEFIT_UNROLL
      for (int v = 0; v < kDepth; ++v, i += kLanes<T>) {
        const Vec<T> value = load(column + i), weighted = load(panel + i) * value;
        firsts[v] += weighted;
        seconds[v] += weighted * value;
      }
    }
    sums[j] += sum_parts<T>(firsts);
    sums[tile.columns + j] += sum_parts<T>(seconds);
  }
}

}  // namespace
}  // namespace stablefit
