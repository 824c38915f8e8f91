// The inner loops of a general matrix product.
//
// The right factor is packed in strips of kDepth vectors, and stays in L2. A panel of kPanel rows
// of the left factor stays in L1 while every strip passes it. Its values are broadcast, so no lanes
// are summed and a register block is a piece of the result as it lies in memory.
#pragma once

#include "cpu/simd/pack.hpp"

namespace stablefit {
namespace {

template <class T>
constexpr Index kStripLanes = kDepth * kLanes<T>;
template <class T>
constexpr Index kLineLanes = 64 / sizeof(T);

template <class T>
void pack_strips(Matrix<const T> right, const Affine<T>* row_maps, T* strips) {
  constexpr Index kSide = kStripLanes<T>, kRowsAhead = 4;
  const Index whole = right.column_stride == 1 ? right.columns / kSide * kSide : 0;
  for (Index k = 0; whole && k < right.rows; ++k) {
    const T* row = right.data + k * right.row_stride;
    const T* later = right.data + smaller(k + kRowsAhead, right.rows - 1) * right.row_stride;
    const Affine<T> map = row_maps[k];
    for (Index j = 0; j < whole; j += kSide) {
      T* to = strips + j * right.rows + k * kSide;
      STABLEFIT_UNROLL
      for (Index lane = 0; lane < kSide; lane += kLanes<T>) {
        if (lane % kLineLanes<T> == 0) __builtin_prefetch(later + j + lane, 0, 2);
        store(to + lane, apply(map, load(row + j + lane)));
      }
    }
  }
  for (Index j = whole; j < right.columns; j += kSide) {
    pack<T>(transposed(column_slice(right, j, kSide)), row_maps,
            {strips + j * right.rows, kSide, right.rows, kSide});
  }
}

// Rows x Vectors of the result. `ahead` is a row of the next panel, to be fetched meanwhile.
template <class T, int Rows, int Vectors>
__attribute__((noinline)) void register_block(const T* left, Index left_stride, const T* strip,
                                              Index depth, const T* ahead, bool add, T* out,
                                              Index out_stride) {
  constexpr Index kStepsAhead = 6;
  constexpr int kUnrolled = Rows == kPanel && Vectors == kDepth ? 4 : 1;
  Vec<T> sums[Rows][Vectors] = {};
  const auto step = [&](Index k) __attribute__((always_inline)) {
    const T* values = strip + k * kStripLanes<T>;
    STABLEFIT_UNROLL
    for (Index lane = 0; lane < Vectors * kLanes<T>; lane += kLineLanes<T>)
      __builtin_prefetch(values + kStepsAhead * kStripLanes<T> + lane);
    if constexpr (Rows >= Vectors) {
      Vec<T> right[Vectors];
      STABLEFIT_UNROLL
      for (int v = 0; v < Vectors; ++v) right[v] = load(values + v * kLanes<T>);
      STABLEFIT_UNROLL
      for (int r = 0; r < Rows; ++r) {
        const Vec<T> factor = broadcast(left[r * left_stride + k]);
        STABLEFIT_UNROLL
        for (int v = 0; v < Vectors; ++v) sums[r][v] += factor * right[v];
      }
    } else {  // hold whichever side takes fewer registers
      Vec<T> factors[Rows];
      STABLEFIT_UNROLL
      for (int r = 0; r < Rows; ++r) factors[r] = broadcast(left[r * left_stride + k]);
      STABLEFIT_UNROLL
      for (int v = 0; v < Vectors; ++v) {
        const Vec<T> right = load(values + v * kLanes<T>);
        STABLEFIT_UNROLL
        for (int r = 0; r < Rows; ++r) sums[r][v] += factors[r] * right;
      }
    }
  };
  constexpr Index kRun = kLineLanes<T>;
  Index k = 0;
  for (Index row = 0; k + kRun <= depth; ++row) {
    __builtin_prefetch(ahead + k, 0, 2);
    if (row < Rows) {
      STABLEFIT_UNROLL
      for (Index lane = 0; lane < Vectors * kLanes<T>; lane += kLineLanes<T>)
        __builtin_prefetch(out + row * out_stride + lane, 1, 2);
    }
    for (const Index end = k + kRun; k < end; k += kUnrolled) {
      asm("" : "+r"(k));  // or GCC unrolls the whole run, and spills the sums
      STABLEFIT_UNROLL
      for (int more = 0; more < kUnrolled; ++more) step(k + more);
    }
  }
  for (; k < depth; ++k) step(k);
  STABLEFIT_UNROLL
  for (int r = 0; r < Rows; ++r) {
    STABLEFIT_UNROLL
    for (int v = 0; v < Vectors; ++v) {
      T* to = out + r * out_stride + v * kLanes<T>;
      store(to, add ? load(to) + sums[r][v] : sums[r][v]);
    }
  }
}

template <class T>
void multiply_strips(Matrix<const T> left, const T* strips, bool add, Index diagonal,
                     Matrix<T> out) {
  constexpr Index kSide = kStripLanes<T>;
  const Index depth = left.columns;
  for (Index i = 0; i < out.rows; i += kPanel) {
    const Index rows = smaller(kPanel, out.rows - i);
    const Index columns = smaller(out.columns, round_up(diagonal + i + rows, kLanes<T>));
    for (Index j = 0; j < columns; j += kSide) {
      const Index width = smaller(kSide, columns - j);
      const T* ahead = left.data + smaller(i + kPanel + j / kSide, out.rows - 1) * left.row_stride;
      T* target = out.data + i * out.row_stride + j;
      const auto block = [&](bool onto, T* to, Index stride) {
        with_constant<kPanel>(rows, [&]<int Rows>() {
          with_constant<kDepth>(ceil_div(width, kLanes<T>), [&]<int Vectors>() {
            register_block<T, Rows, Vectors>(left.data + i * left.row_stride, left.row_stride,
                                             strips + j * depth, depth, ahead, onto, to, stride);
          });
        });
      };
      if (width % kLanes<T> == 0) {
        block(add, target, out.row_stride);
        continue;
      }
      T edge[kPanel * kSide];
      block(false, edge, kSide);
      for (Index r = 0; r < rows; ++r, target += out.row_stride) {
        for (Index c = 0; c < width; ++c) target[c] = (add ? target[c] : 0) + edge[r * kSide + c];
      }
    }
  }
}

}  // namespace
}  // namespace stablefit
