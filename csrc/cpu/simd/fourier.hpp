// Cosine features and their gradients.
//
// With k the integer nearest t / π and r = t - kπ, cos t = (-1)ᵏ cos r and sin t = (-1)ᵏ sin r. On
// |r| ≤ π/2 their Taylor series reach the precision's rounding. Where t is too large for r to be
// exact, the C library does the work.
#pragma once

#include "cpu/simd/vector.hpp"

namespace stablefit {
namespace {

template <class T>
struct Reduction;

// π is split into parts so short that k times any but the last is exact, even without FMA.
template <>
struct Reduction<float> {
  static constexpr float kPi[] = {0x1.92p1f, 0x1.fb4p-11f, 0x1.4442d2p-23f};
  static constexpr float kRounder = 0x1.8p23f, kLimit = 8192;
  static constexpr int kTerms = 7;
  static float cos(float t) { return __builtin_cosf(t); }
  static float sin(float t) { return __builtin_sinf(t); }
};

template <>
struct Reduction<double> {
  static constexpr double kPi[] = {0x1.921fb544p1, 0x1.0b4611a6p-33, 0x1.3198a2e037073p-68};
  static constexpr double kRounder = 0x1.8p52, kLimit = 1e6;
  static constexpr int kTerms = 11;
  static double cos(double t) { return __builtin_cos(t); }
  static double sin(double t) { return __builtin_sin(t); }
};

constexpr double taylor_coefficient(int power) {
  double value = power / 2 % 2 ? -1 : 1;
  for (int i = 2; i <= power; ++i) value /= i;
  return value;
}

template <class T, int Power, int Terms>
STABLEFIT_INLINE Vec<T> series(Vec<T> square) {
  constexpr T kCoefficient = taylor_coefficient(Power);
  if constexpr (Terms == 1) {
    return broadcast(kCoefficient);
  } else {
    return series<T, Power + 2, Terms - 1>(square) * square + kCoefficient;
  }
}

// The cosine, or with Sine the sine. `Large` allows any argument, at a price.
template <class T, bool Sine, bool Large>
STABLEFIT_INLINE Vec<T> wave(Vec<T> t) {
  using R = Reduction<T>;
  // Adding the rounder leaves k in the lowest bits of the mantissa.
  const Vec<T> rounded = t * static_cast<T>(0.31830988618379067154) + R::kRounder;
  const Vec<T> k = rounded - R::kRounder;
  const Vec<T> r = ((t - k * R::kPi[0]) - k * R::kPi[1]) - k * R::kPi[2];
  Vec<T> value = series<T, Sine, R::kTerms>(r * r);
  if constexpr (Sine) value *= r;
  using Bits = typename VectorTypes<T>::Bits;
  value = (Vec<T>)((Bits)value ^ ((Bits)rounded << (8 * sizeof(T) - 1)));
  if constexpr (Large) {
    for (int i = 0; i < kLanes<T>; ++i) {
      if (t[i] > R::kLimit || t[i] < -R::kLimit) value[i] = Sine ? R::sin(t[i]) : R::cos(t[i]);
    }
  }
  return value;
}

// Calls f.operator()<Large>(m) for each of a column's waves.
template <class T, class F>
STABLEFIT_INLINE void for_each_wave(const T* column, Index rows, const Wave<T>* waves, Index count,
                                    F f) {
  const auto size = [](auto value) { return value < 0 ? -value : value; };
  Vec<T> largest{};
  for (Index i = 0; i < rows; i += kLanes<T>) {
    const Vec<T> value = size(load(column + i));
    largest = value > largest ? value : largest;
  }
  T reach = 0;
  for (int lane = 0; lane < kLanes<T>; ++lane)
    reach = largest[lane] > reach ? largest[lane] : reach;
  for (Index m = count - 1; m >= 0; --m) {
    if (reach * size(waves[m].frequency) + size(waves[m].phase) < Reduction<T>::kLimit / 2) {
      f.template operator()<false>(m);
    } else {
      f.template operator()<true>(m);
    }
  }
}

// Works backwards, so that no column is overwritten before it has been read.
template <class T>
void expand_waves(const Wave<T>* waves, Index count, Tile<T> tile) {
  for (Index j = tile.columns / count - 1; j >= 0; --j) {
    const T* from = tile.data + j * tile.stride;
    for_each_wave(from, tile.rows, waves + j * count, count, [&]<bool Large>(Index m) {
      const Wave<T> w = waves[j * count + m];
      T* to = tile.data + (j * count + m) * tile.stride;
      for (Index i = 0; i < tile.rows; i += kLanes<T>) {
        const Vec<T> cosine = wave<T, false, Large>(load(from + i) * w.frequency + w.phase);
        store(to + i, cosine * w.amplitude + w.offset);
      }
    });
  }
}

template <class T>
void wave_gradients(const Wave<T>* waves, Index count, Tile<T> x, Tile<T> upstream, Tile<T> grad_x,
                    T* sums) {
  for (Index j = 0; j < x.columns; ++j) {
    const T* column = x.data + j * x.stride;
    T* out = grad_x.data + j * grad_x.stride;
    for (Index i = 0; i < x.rows; ++i) out[i] = 0;
    for_each_wave(column, x.rows, waves + j * count, count, [&]<bool Large>(Index m) {
      const Wave<T> w = waves[j * count + m];
      const T* factors = upstream.data + (j * count + m) * upstream.stride;
      Vec<T> totals[2] = {};
      for (Index i = 0; i < x.rows; i += kLanes<T>) {
        const Vec<T> value = load(column + i);
        const Vec<T> sine = wave<T, true, Large>(value * w.frequency + w.phase);
        const Vec<T> in_angle = sine * (load(factors + i) * -w.amplitude);
        store(out + i, load(out + i) + in_angle * w.frequency);
        totals[0] += in_angle * value;
        totals[1] += in_angle;
      }
      add_lane_sums<T>(totals, sums + 2 * (j * count + m));
    });
  }
}

// angles = amplitude * cos(angles + phases), or with Sine amplitude * sin(angles + phases) ∘
// factors.
template <class T, bool Sine>
void waves_along_row(const T* phases, T amplitude, const T* factors, Index count, T* angles,
                     const T* ahead) {
  constexpr T kLimit = Reduction<T>::kLimit;
  const Index whole = count - count % kLanes<T>;
  for (Index j = 0; j < whole; j += kLanes<T>) {
    __builtin_prefetch(ahead + j, 0, 2);
    const Vec<T> angle = load(angles + j) + load(phases + j);
    Vec<T> value = __builtin_expect(any_above<T>(angle * angle, kLimit * kLimit), false)
                       ? wave<T, Sine, true>(angle)
                       : wave<T, Sine, false>(angle);
    if constexpr (Sine) value *= load(factors + j);
    store(angles + j, value * amplitude);
  }
  if (whole == count) return;
  Vec<T> rest{};
  for (Index j = whole; j < count; ++j) rest[j - whole] = angles[j] + phases[j];
  rest = wave<T, Sine, true>(rest) * amplitude;
  for (Index j = whole; j < count; ++j) angles[j] = rest[j - whole] * (Sine ? factors[j] : 1);
}

template <class T>
void cosines(const T* phases, T amplitude, Index count, T* angles, const T* ahead) {
  waves_along_row<T, false>(phases, amplitude, nullptr, count, angles, ahead);
}

template <class T>
void cosine_slopes(const T* phases, T amplitude, const T* upstream, Index count, T* angles) {
  waves_along_row<T, true>(phases, -amplitude, upstream, count, angles, upstream + count);
}

// √2 (cos t + sin t) is 2 cos(t - π/4), whose argument needs no reduction.
template <class T>
void quarter_waves(const T* x, T frequency, const T* phases, Index count, T* __restrict out) {
  constexpr T kQuarterPi = static_cast<T>(0.78539816339744830962);
  for (Index j = 0; j < count; ++j) out[j] = frequency * x[j] + phases[j];
  Vec<T> lows = broadcast(out[0]), highs = lows;
  const auto widen = [&](Vec<T> angles) {
    lows = angles < lows ? angles : lows;
    highs = angles > highs ? angles : highs;
  };
  const Index whole = count / kLanes<T> * kLanes<T>;
  for (Index j = 0; j < whole; j += kLanes<T>) widen(load(out + j));
  for (Index j = whole; j < count; ++j) widen(broadcast(out[j]));
  T low = out[0], high = low;
  for (int lane = 0; lane < kLanes<T>; ++lane) {
    low = lows[lane] < low ? lows[lane] : low;
    high = highs[lane] > high ? highs[lane] : high;
  }
  const T scale = high > low ? 2 * kQuarterPi / (high - low) : 0;
  const auto wave_of = [&](Vec<T> angles) {
    const Vec<T> r = (angles - low) * scale - kQuarterPi;
    return 2 * series<T, 0, Reduction<T>::kTerms - 2>(r * r);
  };
  for (Index j = 0; j < whole; j += kLanes<T>) store(out + j, wave_of(load(out + j)));
  for (Index j = whole; j < count; ++j) out[j] = wave_of(broadcast(out[j]))[0];
}

}  // namespace
}  // namespace stablefit
