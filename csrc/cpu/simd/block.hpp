// The product of two strips, for matrices with about as many columns as rows.
//
// A strip holds kStripBytes of neighbouring values for each step of the sum. One strip's values are
// broadcast against the other's vectors, so no lanes are summed and the result is in matrix order.
#pragma once

#include "cpu/simd/forms.hpp"

namespace stablefit {
namespace {

template <class T>
void add_block_product(const T* left, const T* right, Index depth, Index rows, T* out) {
  constexpr Index kSide = kStripBytes / sizeof(T);
  for (Index i = 0; i < kSide; i += kDepth * kLanes<T>) {
    for (Index j = 0, width; j < rows; j += width) {
      width = ceil_div(rows - j, ceil_div(rows - j, kPanel));  // a thin last panel would be slow
      with_constant<kPanel>(width, [&]<int Width>() {
        Vec<T> sums[Width][kDepth] = {};
        for (Index k = 0; k < depth * kSide; k += kSide) {
          add_column(right + k + i, left + k + j, 1, Width, sums);
        }
        STABLEFIT_UNROLL
        for (int a = 0; a < Width; ++a) {
          STABLEFIT_UNROLL
          for (int v = 0; v < kDepth; ++v) {
            T* to = out + (j + a) * kSide + i + v * kLanes<T>;
            store(to, load(to) + sums[a][v]);
          }
        }
      });
    }
  }
}

}  // namespace
}  // namespace stablefit
