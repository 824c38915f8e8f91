// A small matrix applied to every row of a tile.
//
// uᵀAu = Σⱼ uⱼ (Aⱼⱼuⱼ + Σ_{k>j} 2Aⱼₖuₖ) needs one triangle. A register block holds the inner sums
// of kPanel values of j for a strip of kDepth vectors of rows, and the coefficients are broadcast.
#pragma once

#include "cpu/simd/prefetch.hpp"

namespace stablefit {
namespace {

// A strip's share of this many columns stays in L1 while every panel above them passes.
constexpr Index kFormBand = 72;
static_assert(kFormBand % kPanel == 0);

// The order of the blocks: on_block(a panel's first column, from, to) covers columns [from, to).
template <class OnBlock>
STABLEFIT_INLINE void for_each_form_block(Index size, OnBlock on_block) {
  for (Index band = 0; band < size; band += kFormBand) {
    const Index end = smaller(band + kFormBand, size);
    for (Index j = 0; j < end; j += kPanel) on_block(j, j < band ? band : j, end);
  }
}

// For each block, kPanel coefficients for each of its columns.
template <class T>
void pack_form(const double* matrix, Index size, T* packed) {
  for_each_form_block(size, [&](Index first, Index from, Index to) {
    for (Index k = from; k < to; ++k) {
      for (Index j = first; j < first + kPanel; ++j) {
        *packed++ = j > k ? 0 : static_cast<T>((j < k ? 2 : 1) * matrix[j * size + k]);
      }
    }
  });
}

// sums[a] += coefficients[a * step] * column, for the first `count` values of a.
template <class T, int Width>
STABLEFIT_INLINE void add_column(const T* column, const T* coefficients, Index step, int count,
                                 Vec<T> (&sums)[Width][kDepth]) {
  Vec<T> factors[Width];
  STABLEFIT_UNROLL
  for (int a = 0; a < count; ++a) factors[a] = broadcast(coefficients[a * step]);
  STABLEFIT_UNROLL
  for (int v = 0; v < kDepth; ++v) {
    const Vec<T> value = load(column + v * kLanes<T>);
    STABLEFIT_UNROLL
    for (int a = 0; a < count; ++a) sums[a][v] += factors[a] * value;
  }
}

// `panel` and `strip` are the same rows of the panel's columns and of the block's.
template <class T, int Width, bool Diagonal>
void quadratic_block(const T* panel, const T* strip, Index stride, Index columns, const T* packed,
                     T* out) {
  constexpr int kTriangle = Diagonal ? Width : 0;
  Vec<T> sums[Width][kDepth] = {};
  STABLEFIT_UNROLL
  for (int k = 0; k < kTriangle; ++k)
    add_column(strip + k * stride, packed + k * kPanel, 1, k + 1, sums);
  for (Index k = kTriangle; k < columns; ++k) {
    add_column(strip + k * stride, packed + k * kPanel, 1, Width, sums);
  }
  asm("" ::: "memory");  // reload the panel's columns: keeping them would spill the sums
  STABLEFIT_UNROLL
  for (int v = 0; v < kDepth; ++v) {
    Vec<T> total = load(out + v * kLanes<T>);
    STABLEFIT_UNROLL
    for (int a = 0; a < Width; ++a) total += sums[a][v] * load(panel + a * stride + v * kLanes<T>);
    store(out + v * kLanes<T>, total);
  }
}

template <class T>
void quadratic_form(Tile<T> tile, const T* packed, T* out, Lookahead ahead) {
  Index blocks = 0;
  for_each_form_block(tile.columns, [&](Index, Index, Index) { ++blocks; });
  Prefetcher prefetcher(ahead, tile.rows / (kDepth * kLanes<T>)*blocks);
  for (Index i = 0; i < tile.rows; ++i) out[i] = 0;
  for (Index i = 0; i < tile.rows; i += kDepth * kLanes<T>) {
    const T* coefficients = packed;
    for_each_form_block(tile.columns, [&](Index j, Index from, Index to) {
      const T *panel = tile.data + j * tile.stride + i, *strip = tile.data + from * tile.stride + i;
      prefetcher.step();
      if (from > j) {
        quadratic_block<T, kPanel, false>(panel, strip, tile.stride, to - from, coefficients,
                                          out + i);
      } else {
        with_constant<kPanel>(smaller(kPanel, to - j), [&]<int Width>() {
          quadratic_block<T, Width, true>(panel, strip, tile.stride, to - j, coefficients, out + i);
        });
      }
      coefficients += (to - from) * kPanel;
    });
  }
}

template <class T, int Width>
void product_panel(Tile<T> strip, const T* matrix, const T* weights, T* out, Index out_stride) {
  Vec<T> sums[Width][kDepth] = {};
  for (Index k = 0; k < strip.columns; ++k) {
    add_column(strip.data + k * strip.stride, matrix + k, strip.columns, Width, sums);
  }
  STABLEFIT_UNROLL
  for (int v = 0; v < kDepth; ++v) {
    const Vec<T> weight = load(weights + v * kLanes<T>);
    STABLEFIT_UNROLL
    for (int a = 0; a < Width; ++a)
      store(out + a * out_stride + v * kLanes<T>, sums[a][v] * weight);
  }
}

template <class T>
void weighted_product(Tile<T> tile, const T* matrix, const T* weights, Tile<T> out) {
  for (Index i = 0; i < tile.rows; i += kDepth * kLanes<T>) {
    const Tile<T> strip{tile.data + i, kDepth * kLanes<T>, tile.columns, tile.stride};
    for (Index j = 0; j < out.columns; j += kPanel) {
      with_constant<kPanel>(smaller(kPanel, out.columns - j), [&]<int Width>() {
        product_panel<T, Width>(strip, matrix + j * tile.columns, weights + i,
                                out.data + j * out.stride + i, out.stride);
      });
    }
  }
}

}  // namespace
}  // namespace stablefit
