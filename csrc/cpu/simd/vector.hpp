// Vectors of the width that this translation unit is compiled for.
//
// Everything under cpu/simd/ has internal linkage and calls no standard-library template. A shared
// inline function could otherwise be linked, in its AVX copy, into code that must run anywhere.
#pragma once

#include <cstdint>
#include <type_traits>
#include <utility>

#if defined(__AVX2__)
#include <immintrin.h>
#endif

#include "core/tile_ops.hpp"

#define STABLEFIT_INLINE inline __attribute__((always_inline))
#define STABLEFIT_UNROLL _Pragma("GCC unroll 32")

namespace stablefit {
namespace {

#if defined(__AVX512F__)
constexpr int kVectorBytes = 64;
#elif defined(__AVX2__)
constexpr int kVectorBytes = 32;
#else
constexpr int kVectorBytes = 16;
#endif

// A register block is kPanel x kDepth accumulators: 24 of 32 registers, or 12 of 16.
#if defined(__AVX512F__) || defined(__aarch64__)
constexpr int kPanel = 6;
#else
constexpr int kPanel = 3;
#endif
constexpr int kDepth = 4;
static_assert(kPanel <= kMaxPanel && kStripBytes % (kDepth * kVectorBytes) == 0);

template <class T>
struct VectorTypes {
  using Int = std::conditional_t<sizeof(T) == 4, std::int32_t, std::int64_t>;
  typedef T Values __attribute__((vector_size(kVectorBytes)));
  typedef T Unaligned __attribute__((vector_size(kVectorBytes), aligned(sizeof(T))));
  typedef Int Ints __attribute__((vector_size(kVectorBytes)));
  typedef std::make_unsigned_t<Int> Bits __attribute__((vector_size(kVectorBytes)));
};
template <class T>
using Vec = typename VectorTypes<T>::Values;
template <class T>
using IntVec = typename VectorTypes<T>::Ints;
template <class T>
constexpr int kLanes = kVectorBytes / sizeof(T);

constexpr Index smaller(Index a, Index b) { return a < b ? a : b; }

template <class T>
STABLEFIT_INLINE Vec<T> load(const T* from) {
  return *reinterpret_cast<const typename VectorTypes<T>::Unaligned*>(from);
}

template <class T>
STABLEFIT_INLINE void store(T* to, Vec<T> value) {
  *reinterpret_cast<typename VectorTypes<T>::Unaligned*>(to) = value;
}

template <class T>
STABLEFIT_INLINE Vec<T> broadcast(T value) {
  return value - Vec<T>{};
}

// NaN passes through.
template <class T>
STABLEFIT_INLINE Vec<T> clip(Vec<T> value, T low, T high) {
  value = value < low ? broadcast(low) : value;
  return value > high ? broadcast(high) : value;
}

template <class T>
STABLEFIT_INLINE T sum_lanes(Vec<T> value) {
  T sum = 0;
  for (int lane = 0; lane < kLanes<T>; ++lane) sum += value[lane];
  return sum;
}

template <class T>
STABLEFIT_INLINE bool any_above(Vec<T> value, T limit) {
#if defined(__AVX512F__)
  if constexpr (sizeof(T) == 4) {
    return _mm512_cmp_ps_mask(value, broadcast(limit), _CMP_GT_OQ);
  } else {
    return _mm512_cmp_pd_mask(value, broadcast(limit), _CMP_GT_OQ);
  }
#elif defined(__AVX2__)
  return _mm256_movemask_epi8((__m256i)(value > limit));
#else
  const auto halves = (IntVec<double>)(value > limit);
  return halves[0] | halves[1];
#endif
}

// Calls f.operator()<count>() for a run-time count in [1, Max].
template <int Max, class F>
STABLEFIT_INLINE void with_constant(Index count, F f) {
  if (count == Max) {
    f.template operator()<Max>();
  } else if constexpr (Max > 1) {
    with_constant<Max - 1>(count, f);
  }
}

template <class T, int... Lane>
STABLEFIT_INLINE Vec<T> shuffle(Vec<T> a, Vec<T> b) {
#if defined(__clang__)
  return __builtin_shufflevector(a, b, Lane...);
#else
  return __builtin_shuffle(a, b, IntVec<T>{Lane...});
#endif
}

// Swaps the lanes of `a` that have `Bit` set with the lanes of `b` that have it clear.
template <class T, int Bit, int... Lane>
STABLEFIT_INLINE void exchange(Vec<T>& a, Vec<T>& b, std::integer_sequence<int, Lane...>) {
  const Vec<T> first = shuffle<T, (Lane & Bit ? kLanes<T> + (Lane ^ Bit) : Lane)...>(a, b);
  b = shuffle<T, (Lane & Bit ? kLanes<T> + Lane : Lane ^ Bit)...>(a, b);
  a = first;
}

// out[i] += the sum of the lanes of vectors[i]: a transposition that adds as it goes, so Count sums
// take about 3 * Count instructions. Adds zeros to the rest of the last vector of `out`.
template <class T, int Count, int Bit = 1>
STABLEFIT_INLINE void add_lane_sums(Vec<T> (&vectors)[Count], T* out) {
  if constexpr (Bit == kLanes<T>) {
    STABLEFIT_UNROLL
    for (int i = 0; i < Count; ++i, out += kLanes<T>) store(out, load(out) + vectors[i]);
  } else {
    Vec<T> pairs[(Count + 1) / 2];
    STABLEFIT_UNROLL
    for (int i = 0; i < Count; i += 2) {
      Vec<T> a = vectors[i], b = i + 1 < Count ? vectors[i + 1] : Vec<T>{};
      exchange<T, Bit>(a, b, std::make_integer_sequence<int, kLanes<T>>{});
      pairs[i / 2] = a + b;
    }
    add_lane_sums<T, (Count + 1) / 2, 2 * Bit>(pairs, out);
  }
}

// table[index] in each lane, for indices under Size. May read two vectors from `table`, whatever
// Size is.
template <int Size, class T>
STABLEFIT_INLINE Vec<T> lookup(const T* table, IntVec<T> index) {
#if defined(__AVX512F__)
  constexpr int kPermutable = 2 * kLanes<T>;
#elif defined(__AVX2__)
  constexpr int kPermutable = sizeof(T) == 4 ? kLanes<T> : 0;
#else
  constexpr int kPermutable = 0;
#endif
  if constexpr (Size == 1) {
    return broadcast(table[0]);
  } else if constexpr (Size > kPermutable && Size <= (kPermutable ? kKnots : 4)) {
    return (index & (Size / 2)) != 0 ? lookup<Size / 2>(table + Size / 2, index)
                                     : lookup<Size / 2>(table, index);
  } else if constexpr (Size > kPermutable) {
    Vec<T> out{};
    STABLEFIT_UNROLL
    for (int lane = 0; lane < kLanes<T>; ++lane) out[lane] = table[index[lane] & (Size - 1)];
    return out;
  } else {
#if defined(__AVX512F__)
    if constexpr (sizeof(T) == 4) {
      return _mm512_permutex2var_ps(load(table), (__m512i)index, load(table + kLanes<T>));
    } else {
      return _mm512_permutex2var_pd(load(table), (__m512i)index, load(table + kLanes<T>));
    }
#elif defined(__AVX2__)
    return _mm256_permutevar8x32_ps(load(table), (__m256i)index);
#endif
  }
}

}  // namespace
}  // namespace stablefit
