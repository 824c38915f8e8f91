#include "cpu/feature_map.hpp"

#include <algorithm>
#include <limits>

namespace stablefit {

template <class T>
FeatureMap<T>::FeatureMap(std::vector<Affine<T>> maps) : maps_(std::move(maps)) {}

template <class T>
FeatureMap<T>::FeatureMap(const double* knots, const double* values, Index columns)
    : maps_(columns, {0, kHalf, 0}), tables_(columns) {
  for (KnotTable<T>& table : tables_) {
    const auto knot = [&](int i) { return static_cast<T>(knots[i]) * kHalf; };
    table.tree[0] = knot(0);
    table.last = knot(kKnots - 1);
    for (int level = 1; level < kKnots; level *= 2) {
      for (int i = 0; i < level; ++i)
        table.tree[level + i] = knot((2 * i + 1) * kKnots / level / 2);
    }
    for (int i = 0; i < kKnots; ++i) {
      const double run = i + 1 < kKnots ? knot(i + 1) - knot(i) : 0;
      const double slope = run > 0 ? (values[i + 1] - values[i]) / run : 0;
      table.values[i] = static_cast<T>(values[i]);
      table.slopes[i] = static_cast<T>(std::min<double>(slope, std::numeric_limits<T>::max()));
    }
    knots += kKnots;
    values += kKnots;
  }
}

template <class T>
void FeatureMap<T>::fill(const TileOps<T>& ops, Matrix<const T> x, Tile<T> tile) const {
  ops.pack(x, maps_.data(), tile);
  if (!tables_.empty()) ops.interpolate(tables_.data(), columns_of(tile, 0, columns()));
  if (!waves_.empty()) ops.expand_waves(waves_.data(), features() / columns(), tile);
}

template class FeatureMap<float>;
template class FeatureMap<double>;

}  // namespace stablefit
