// The knots of a column's piecewise linear rank function.
#pragma once

#include <algorithm>
#include <vector>

#include "core/tile_ops.hpp"

namespace stablefit {

// For each of kKnots rising `levels`, writes the value whose mid-rank is nearest, and that
// mid-rank. If the distinct values are few, all are knots, and the last is repeated. `sorted` may
// have ties, and a null `mass` gives each entry a weight of 1.
template <class T>
void rank_knots(const T* sorted, const double* mass, Index count, const double* levels,
                double* knots, double* ranks) {
  std::vector<double> below;  // the weight under each distinct value, and last the total
  std::vector<T> values;
  below.reserve(count + 1);
  values.reserve(count);
  double total = 0;
  for (Index i = 0; i < count; ++i) {
    if (i == 0 || sorted[i] != sorted[i - 1]) {
      values.push_back(sorted[i]);
      below.push_back(total);
    }
    total += mass ? mass[i] : 1;
  }
  below.push_back(total);

  const Index last = std::ssize(values) - 1;
  const auto mid_rank = [&](Index i) { return (below[i] + below[i + 1]) / 2 / total; };
  const auto nearest = [&](double level) {
    Index low = 0, high = last;
    while (low < high) {
      const Index middle = (low + high) / 2;
      if ((mid_rank(middle) + mid_rank(middle + 1)) / 2 < level) {
        low = middle + 1;
      } else {
        high = middle;
      }
    }
    return low;
  };
  for (Index knot = 0; knot < kKnots; ++knot) {
    const Index chosen = last < kKnots ? std::min(knot, last) : nearest(levels[knot]);
    knots[knot] = values[chosen];
    ranks[knot] = mid_rank(chosen);
  }
}

}  // namespace stablefit
