// Moving rows between a user's array and a tile. Row-major data is transposed in registers, in
// squares of 16 bytes a side; column-major data is copied; other strides go element by element.
#pragma once

#include "cpu/simd/vector.hpp"

namespace stablefit {
namespace {

// Elements in a 16-byte piece of a vector. Shuffles inside a piece are the cheapest there are.
template <class T>
constexpr int kPiece = 16 / sizeof(T);

// A vector whose pieces lie `step` elements apart in memory.
template <class T>
STABLEFIT_INLINE Vec<T> load_pieces(const T* from, [[maybe_unused]] Index step) {
#if defined(__AVX2__)
  const auto piece = [&](int i) {
    return _mm_loadu_ps(reinterpret_cast<const float*>(from + i * step));
  };
#endif
#if defined(__AVX512F__)
  const __m512 low = _mm512_insertf32x4(_mm512_castps128_ps512(piece(0)), piece(1), 1);
  return (Vec<T>)_mm512_insertf32x4(_mm512_insertf32x4(low, piece(2), 2), piece(3), 3);
#elif defined(__AVX2__)
  return (Vec<T>)_mm256_set_m128(piece(1), piece(0));
#else
  return load(from);
#endif
}

template <class T>
STABLEFIT_INLINE void store_pieces(T* to, Index step, Vec<T> value) {
  STABLEFIT_UNROLL
  for (int i = 0; i < kVectorBytes / 16; ++i) {
    __builtin_memcpy(to + i * step, reinterpret_cast<const char*>(&value) + 16 * i, 16);
  }
}

// In each piece of four lanes, interleaves two lanes of `a` and of `b`, from lane First on.
template <int First, int... Lane>
STABLEFIT_INLINE Vec<float> zip(Vec<float> a, Vec<float> b, std::integer_sequence<int, Lane...>) {
  return shuffle<float, (Lane / 4 * 4 + First + Lane % 4 / 2 + Lane % 2 * kLanes<float>)...>(a, b);
}

// Transposes the square that the vectors form in each piece.
template <class T>
STABLEFIT_INLINE void transpose_pieces(Vec<T> (&block)[kPiece<T>]) {
  constexpr std::make_integer_sequence<int, kLanes<T>> lanes;
  if constexpr (kPiece<T> == 2) {
    exchange<T, 1>(block[0], block[1], lanes);
  } else {
    const Vec<T> a = block[0], b = block[1], c = block[2], d = block[3];
    block[0] = zip<0>(a, b, lanes);
    block[1] = zip<0>(c, d, lanes);
    block[2] = zip<2>(a, b, lanes);
    block[3] = zip<2>(c, d, lanes);
    exchange<T, 2>(block[0], block[1], lanes);
    exchange<T, 2>(block[2], block[3], lanes);
  }
}

template <class T, class Value>
STABLEFIT_INLINE Value apply(const Affine<T>& map, Value x) {
  return (x - map.shift) * map.scale + map.offset;
}

#if defined(__AVX512F__)
// Two pieces' columns of a vector of rows. Half as many loads cost one more round of shuffles.
template <class T>
STABLEFIT_INLINE void pack_halves(const T* from, Index step, const Affine<T>* maps, T* to,
                                  Index stride) {
  constexpr int kSide = kPiece<T>;
  Vec<T> blocks[2][kSide];
  STABLEFIT_UNROLL
  for (int r = 0; r < 2 * kSide; ++r, from += step) {
    asm("" : "+r"(from));
    const auto half = [](const T* at) {
      return _mm256_loadu_ps(reinterpret_cast<const float*>(at));
    };
    blocks[r / kSide][r % kSide] = (Vec<T>)_mm512_insertf32x8(_mm512_castps256_ps512(half(from)),
                                                              half(from + 2 * kSide * step), 1);
  }
  STABLEFIT_UNROLL
  for (int r = 0; r < kSide; ++r)
    exchange<T, kSide>(blocks[0][r], blocks[1][r], std::make_integer_sequence<int, kLanes<T>>{});
  transpose_pieces<T>(blocks[0]);
  transpose_pieces<T>(blocks[1]);
  STABLEFIT_UNROLL
  for (int c = 0; c < 2 * kSide; ++c, to += stride) {
    asm("" : "+r"(to));
    store(to, apply(maps[c], blocks[c / kSide][c % kSide]));
  }
}
#endif

// Each of the two vector paths returns how many leading rows it has packed.
template <class T>
Index pack_column_major(Matrix<const T> x, const Affine<T>* maps, Tile<T> tile) {
  const Index rows = x.rows - x.rows % kLanes<T>;
  for (Index j = 0; j < x.columns; ++j) {
    const Affine<T> map = maps[j];
    const T* from = x.data + j * x.column_stride;
    T* to = tile.data + j * tile.stride;
    for (Index i = 0; i < rows; i += kLanes<T>) store(to + i, apply(map, load(from + i)));
  }
  return rows;
}

template <class T>
Index pack_row_major(Matrix<const T> x, const Affine<T>* maps, Tile<T> tile) {
  constexpr int kSide = kPiece<T>;
  // A row's last piece runs on into the rows below, so the final rows are left to the caller.
  const Index overrun = round_up(x.columns, kSide) - x.columns;
  const Index safe_rows = x.rows - ceil_div(overrun, x.row_stride);
  Index i = 0;
  for (; i + kLanes<T> <= safe_rows; i += kLanes<T>) {
    Index j = 0;
#if defined(__AVX512F__)
    for (; j + 2 * kSide <= x.columns; j += 2 * kSide) {
      pack_halves(x.data + i * x.row_stride + j, x.row_stride, maps + j,
                  tile.data + j * tile.stride + i, tile.stride);
    }
#endif
    for (; j < x.columns; j += kSide) {
      Vec<T> block[kSide];
      const T* from = x.data + i * x.row_stride + j;
      STABLEFIT_UNROLL
      for (int r = 0; r < kSide; ++r, from += x.row_stride) {
        asm("" : "+r"(from));  // or GCC keeps an address for each row, and runs out of registers
        block[r] = load_pieces(from, kSide * x.row_stride);
      }
      transpose_pieces<T>(block);
      T* to = tile.data + j * tile.stride + i;
      STABLEFIT_UNROLL
      for (int c = 0; c < kSide; ++c) {
        if (j + c < x.columns) store(to + c * tile.stride, apply(maps[j + c], block[c]));
      }
    }
  }
  return i;
}

template <class T>
void pack(Matrix<const T> x, const Affine<T>* maps, Tile<T> tile) {
  Index done = 0;
  if (x.row_stride == 1) {
    done = pack_column_major(x, maps, tile);
  } else if (x.column_stride == 1 && x.row_stride > 0) {
    done = pack_row_major(x, maps, tile);
  }
  if (done == tile.rows) return;
  for (Index j = 0; j < x.columns; ++j) {
    const Affine<T> map = maps[j];
    const T* from = x.data + j * x.column_stride;
    T* to = tile.data + j * tile.stride;
    for (Index i = done; i < x.rows; ++i) to[i] = apply(map, from[i * x.row_stride]);
    for (Index i = x.rows; i < tile.rows; ++i) to[i] = 0;
  }
}

template <class T>
void unpack(Tile<T> tile, Matrix<T> out) {
  constexpr int kSide = kPiece<T>;
  if (out.column_stride != 1) {
    for (Index j = 0; j < out.columns; ++j) {
      __builtin_memcpy(out.data + j * out.column_stride, tile.data + j * tile.stride,
                       out.rows * sizeof(T));
    }
    return;
  }
  for (Index i = 0; i < out.rows; i += kLanes<T>) {
    const Index rows = smaller(kLanes<T>, out.rows - i);
    Index j = 0;
    for (; rows == kLanes<T> && j + kSide <= out.columns; j += kSide) {
      Vec<T> block[kSide];
      STABLEFIT_UNROLL
      for (int c = 0; c < kSide; ++c) block[c] = load(tile.data + (j + c) * tile.stride + i);
      transpose_pieces<T>(block);
      STABLEFIT_UNROLL
      for (int r = 0; r < kSide; ++r) {
        store_pieces(out.data + (i + r) * out.row_stride + j, kSide * out.row_stride, block[r]);
      }
    }
    for (; j < out.columns; ++j) {
      for (Index r = i; r < i + rows; ++r) {
        out.data[r * out.row_stride + j] = tile.data[j * tile.stride + r];
      }
    }
  }
}

}  // namespace
}  // namespace stablefit
