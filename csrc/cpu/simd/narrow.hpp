// Moments and forms of row-major rows that fit in one vector, with no tile and no transposition.
//
// A vector times its rotation by o lanes holds every pair of columns that are o apart, so rotations
// up to half the lanes give all pairs. Each o is split as a + kNear * b, with one factor turned
// back by a and the other forward by kNear * b: four shuffles then serve nine products.
#pragma once

#include "cpu/simd/vector.hpp"

namespace stablefit {
namespace {

template <class T>
class Narrow {
 public:
  static constexpr int kWidth = kLanes<T>, kOffsets = kWidth / 2 + 1, kNear = kWidth > 8 ? 3 : 2;

  Narrow(Matrix<const T> x, const Affine<T>* maps) : x_(x) {
    for (Index j = 0; j < x.columns; ++j) {
      shift_[j] = maps[j].shift;
      scale_[j] = maps[j].scale;
      offset_[j] = maps[j].offset;
      used_[j] = -1;
    }
  }

  // A whole vector is read from each row, so those near the end must be copied.
  Index safe_rows() const { return x_.rows - ceil_div(kWidth - x_.columns, x_.row_stride); }

  template <bool Safe>
  STABLEFIT_INLINE Vec<T> row(Index i) const {
    const T* from = x_.data + i * x_.row_stride;
    Vec<T> values{};
    if constexpr (Safe) {
      __builtin_prefetch(reinterpret_cast<void*>(reinterpret_cast<std::uintptr_t>(from) + kAhead));
      values = used_ != 0 ? load(from) : values;
    } else {
      for (Index j = 0; i < x_.rows && j < x_.columns; ++j) values[j] = from[j];
    }
    return (values - shift_) * scale_ + offset_;
  }

  // Lane l of the result is lane l + by of `values`. `by` is a constant once loops are unrolled.
  static STABLEFIT_INLINE Vec<T> turn(Vec<T> values, int by) {
    if (by != 0) {
      with_constant<kWidth - 1>(
          (by + kWidth) % kWidth, [&]<int By>() __attribute__((always_inline)) {
            values = turned<By>(values, std::make_integer_sequence<int, kWidth>{});
          });
    }
    return values;
  }

  // The two columns whose product lies in a lane, for an offset.
  static Index first(int o, int lane) { return (lane + kWidth - o % kNear) % kWidth; }
  static Index second(int o, int lane) { return (lane + o / kNear * kNear) % kWidth; }

 private:
  static constexpr Index kAhead = 4096;  // bytes

  template <int By, int... Lane>
  static STABLEFIT_INLINE Vec<T> turned(Vec<T> values, std::integer_sequence<int, Lane...>) {
    return shuffle<T, (Lane + By) % kWidth...>(values, values);
  }

  Matrix<const T> x_;
  Vec<T> shift_{}, scale_{}, offset_{};
  IntVec<T> used_{};
};

template <class T>
void add_narrow_moments(Matrix<const T> x, const T* weights, const Affine<T>* maps, double* out) {
  using N = Narrow<T>;
  constexpr Index kRun = 1024;  // rows that are summed in T
  const N rows(x, maps);
  const Index size = x.columns + 1, safe = rows.safe_rows();
  for (Index start = 0; start < x.rows; start += kRun) {
    const Index end = smaller(start + kRun, x.rows);
    Vec<T> firsts{}, seconds[N::kOffsets] = {};
    T total = 0;
    const auto add = [&](Vec<T> z, T weight) __attribute__((always_inline)) {
      const Vec<T> weighted = z * weight;
      total += weight;
      firsts += weighted;
      STABLEFIT_UNROLL
      for (int o = 0; o < N::kOffsets; ++o)
        seconds[o] += N::turn(weighted, -(o % N::kNear)) * N::turn(z, o / N::kNear * N::kNear);
    };
    Index i = start;
    for (; i < smaller(end, safe); ++i) add(rows.template row<true>(i), weights[i]);
    for (; i < end; ++i) add(rows.template row<false>(i), weights[i]);

    T sums[N::kOffsets + 1][N::kWidth];
    STABLEFIT_UNROLL
    for (int o = 0; o <= N::kOffsets; ++o) store(sums[o], o < N::kOffsets ? seconds[o] : firsts);
    out[0] += total;
    for (Index j = 1; j < size; ++j) out[j * size] = out[j] += sums[N::kOffsets][j - 1];
    for (int o = 0; o < N::kOffsets; ++o) {
      for (int lane = 0; lane < N::kWidth; ++lane) {
        const Index j = 1 + N::first(o, lane), k = 1 + N::second(o, lane);
        const bool twice = 2 * o == N::kWidth && j > k;
        if (j < size && k < size && !twice) out[k * size + j] = out[j * size + k] += sums[o][lane];
      }
    }
  }
}

template <class T>
void narrow_scores(Matrix<const T> x, const Affine<T>* maps, const double* form, T* out) {
  using N = Narrow<T>;
  const N rows(x, maps);
  const Index size = x.columns + 1;
  T table[N::kOffsets + 1][N::kWidth] = {};
  for (Index j = 1; j < size; ++j) table[N::kOffsets][j - 1] = static_cast<T>(2 * form[j]);
  for (int o = 0; o < N::kOffsets; ++o) {
    for (int lane = 0; lane < N::kWidth; ++lane) {
      const Index j = 1 + N::first(o, lane), k = 1 + N::second(o, lane);
      const int times = o == 0 || 2 * o == N::kWidth ? 1 : 2;
      if (j < size && k < size) table[o][lane] = static_cast<T>(times * form[j * size + k]);
    }
  }
  Vec<T> factors[N::kOffsets + 1];
  STABLEFIT_UNROLL
  for (int o = 0; o <= N::kOffsets; ++o) factors[o] = load(table[o]);

  const auto score = [&]<bool Safe>(Index start, T* to) __attribute__((always_inline)) {
    Vec<T> terms[N::kWidth];
    STABLEFIT_UNROLL
    for (int i = 0; i < N::kWidth; ++i) {
      const Vec<T> z = rows.template row<Safe>(start + i);
      STABLEFIT_UNROLL
      for (int a = 0; a < N::kNear; ++a) {
        Vec<T> inner = a ? factors[a] * z : factors[0] * z + factors[N::kOffsets];
        STABLEFIT_UNROLL
        for (int o = a + N::kNear; o < N::kOffsets; o += N::kNear)
          inner += factors[o] * N::turn(z, o - a);
        terms[i] = a ? terms[i] + inner * N::turn(z, -a) : inner * z;
      }
    }
    store(to, broadcast(static_cast<T>(form[0])));
    add_lane_sums<T>(terms, to);
  };
  Index i = 0;
  for (; i + N::kWidth <= rows.safe_rows(); i += N::kWidth)
    score.template operator()<true>(i, out + i);
  for (T last[N::kWidth]; i < x.rows; i += N::kWidth) {
    score.template operator()<false>(i, last);
    __builtin_memcpy(out + i, last, smaller(N::kWidth, x.rows - i) * sizeof(T));
  }
}

}  // namespace
}  // namespace stablefit
