// The weighted Gram matrix of a tile, one triangle only.
//
// A panel of kPanel columns is multiplied by the weights once and stays in L1. The columns to its
// right stream past it, kDepth at a time. Each pair of columns has a vector accumulator, whose
// lanes are summed at the end of the tile. Results are stored in the order in which they are made.
#pragma once

#include "cpu/simd/prefetch.hpp"

namespace stablefit {
namespace {

// The order of the blocks. Wide tiles are taken in bands of columns that fit in L2.
// on_panel(j, width, is_diagonal) precedes the on_block(j, k, depth) calls of that panel.
template <class OnPanel, class OnBlock>
STABLEFIT_INLINE void for_each_gram_block(Index size, OnPanel on_panel, OnBlock on_block) {
  constexpr Index kBand = 264;
  static_assert(kBand % kPanel == 0);
  for (Index band = 0; band < size; band += kBand) {
    const Index end = smaller(band + kBand, size);
    for (Index j = 0; j < end; j += kPanel) {
      on_panel(j, smaller(kPanel, end - j), j >= band);
      for (Index k = j >= band ? j + kPanel : band; k < end; k += kDepth) {
        on_block(j, k, smaller(kDepth, end - k));
      }
    }
  }
}

// Weights the panel and, with Diagonal, adds its products with its own columns.
template <class T, int Width, bool Diagonal>
void gram_panel(const T* columns, Index stride, Index rows, const T* weights, T* panel, T* out) {
  Vec<T> sums[Width * (Width + 1) / 2] = {};
  for (Index i = 0; i < rows; i += kLanes<T>) {
    const Vec<T> weight = load(weights + i);
    Vec<T> values[Width];
    STABLEFIT_UNROLL
    for (int a = 0; a < Width; ++a) {
      values[a] = load(columns + a * stride + i);
      const Vec<T> weighted = values[a] * weight;
      store(panel + i * kPanel + a * kLanes<T>, weighted);
      STABLEFIT_UNROLL
      for (int b = 0; b <= a; ++b) sums[a * (a + 1) / 2 + b] += weighted * values[b];
    }
  }
  if constexpr (Diagonal) add_lane_sums<T>(sums, out);
}

template <class T, int Depth>
void gram_block(const T* panel, const T* columns, Index stride, Index rows, T* out) {
  Vec<T> sums[Depth * kPanel] = {};
  for (Index i = 0; i < rows; i += kLanes<T>, panel += kPanel * kLanes<T>) {
    Vec<T> weighted[kPanel];
    STABLEFIT_UNROLL
    for (int a = 0; a < kPanel; ++a) weighted[a] = load(panel + a * kLanes<T>);
    STABLEFIT_UNROLL
    for (int b = 0; b < Depth; ++b) {
      const Vec<T> value = load(columns + b * stride + i);
      STABLEFIT_UNROLL
      for (int a = 0; a < kPanel; ++a) sums[b * kPanel + a] += weighted[a] * value;
    }
  }
  add_lane_sums<T>(sums, out);
}

template <class T>
void add_gram(Tile<T> tile, const T* weights, T* panel, T* out, Lookahead ahead) {
  Prefetcher prefetcher(ahead, ceil_div(tile.columns * (tile.columns + 2), 2 * kPanel * kDepth));
  const auto on_panel = [&](Index j, Index width, bool is_diagonal) {
    prefetcher.step();
    const T* columns = tile.data + j * tile.stride;
    if (!is_diagonal) {
      return gram_panel<T, kPanel, false>(columns, tile.stride, tile.rows, weights, panel, out);
    }
    with_constant<kPanel>(width, [&]<int Width>() {
      gram_panel<T, Width, true>(columns, tile.stride, tile.rows, weights, panel, out);
    });
    out += width * (width + 1) / 2;
  };
  const auto on_block = [&](Index, Index k, Index depth) {
    prefetcher.step();
    with_constant<kDepth>(depth, [&]<int Depth>() {
      gram_block<T, Depth>(panel, tile.data + k * tile.stride, tile.stride, tile.rows, out);
    });
    out += depth * kPanel;
  };
  for_each_gram_block(tile.columns, on_panel, on_block);
}

void expand_gram(const double* triangle, Index size, double* matrix) {
  const auto on_panel = [&](Index j, Index width, bool is_diagonal) {
    for (Index a = 0; is_diagonal && a < width; ++a) {
      for (Index b = 0; b <= a; ++b) matrix[(j + b) * size + j + a] = *triangle++;
    }
  };
  const auto on_block = [&](Index j, Index k, Index depth) {
    with_constant<kDepth>(depth, [&]<int Depth>() {
      const double* __restrict from = triangle;
      double* __restrict to = matrix + j * size + k;
      for (int a = 0; a < kPanel; ++a) {
        for (int b = 0; b < Depth; ++b) to[a * size + b] = from[b * kPanel + a];
      }
    });
    triangle += depth * kPanel;
  };
  for_each_gram_block(size, on_panel, on_block);
  // The other triangle, in squares that stay in cache.
  constexpr Index kSide = 48;
  for (Index top = 0; top < size; top += kSide) {
    for (Index left = 0; left <= top; left += kSide) {
      for (Index k = top; k < smaller(top + kSide, size); ++k) {
        for (Index j = left; j < smaller(left + kSide, k); ++j)
          matrix[k * size + j] = matrix[j * size + k];
      }
    }
  }
}

}  // namespace
}  // namespace stablefit
