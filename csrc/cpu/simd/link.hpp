// From the rows' scores to their weights.
#pragma once

#include "cpu/simd/exponential.hpp"

namespace stablefit {
namespace {

template <class T, bool Entropy>
void weigh_with(T* scores, Index rows, Link<T> link, T* base, T* slopes, T* sums) {
  Vec<T> spread{}, divergence{};
  for (Index i = 0; i < rows; i += kLanes<T>) {
    const Vec<T> mass = load(base + i), score = load(scores + i) - (Entropy ? T{1} : T{0});
    const Vec<T> clipped = clip(score, link.low, link.high);
    Vec<T> weight = clipped;
    if constexpr (Entropy) {
      weight = exponential<T>(clipped);
      divergence += mass * (weight * clipped - (weight - 1));
    }
    if (slopes) store(slopes + i, clipped == score ? (Entropy ? mass * weight : mass) : Vec<T>{});
    spread += mass * (weight - 1) * (weight - 1);
    store(scores + i, weight);
    store(base + i, mass * weight);
  }
  sums[0] += sum_lanes<T>(spread);
  sums[1] += sum_lanes<T>(Entropy ? divergence : spread / 2);
}

template <class T>
void weigh_scores(T* scores, Index rows, Link<T> link, T* base, T* slopes, T* sums) {
  if (link.is_entropy) return weigh_with<T, true>(scores, rows, link, base, slopes, sums);
  weigh_with<T, false>(scores, rows, link, base, slopes, sums);
}

}  // namespace
}  // namespace stablefit
