#include "cpu/feature_map.hpp"

#include <algorithm>
#include <cmath>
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
void FeatureMap<T>::fill(const TileOps<T>& ops, SideBySide<const T> x, Tile<T> tile) const {
  if (maps_.empty()) return;
  const Index lead = x.left.columns;
  if (lead) ops.pack(x.left, maps_.data(), tile);
  ops.pack(x.right, maps_.data() + lead, columns_of(tile, lead, tile.columns - lead));
  if (!tables_.empty()) ops.interpolate(tables_.data(), columns_of(tile, 0, columns()));
  if (!waves_.empty()) ops.expand_waves(waves_.data(), features() / columns(), tile);
  for (Index j = 0; squared_ && j < tile.columns; ++j) {
    T* column = tile.data + j * tile.stride;
    for (Index i = 0; i < tile.rows; ++i) {
      const T square = column[i] * column[i];
      column[i] = square > kLargestSquare ? kLargestSquare : square;
    }
  }
}

template <class T>
void FeatureMap<T>::at(Index column, T value, double* out) const {
  const Affine<T>& map = maps_[column];
  double x = (double{value} - map.shift) * map.scale + map.offset;
  if (!tables_.empty()) {
    const KnotTable<T>& table = tables_[column];
    x = std::clamp<double>(x, table.tree[0], table.last);
    double left = table.tree[0];
    int node = 1;
    for (; node < kKnots; node = 2 * node + (x >= table.tree[node])) {
      if (x >= table.tree[node]) left = table.tree[node];
    }
    x = table.values[node - kKnots] + (x - left) * table.slopes[node - kKnots];
  }
  const Index count = features() / columns();
  for (Index m = 0; m < count; ++m) {
    out[m] = x;
    if (!waves_.empty()) {
      const Wave<T>& wave = waves_[column * count + m];
      out[m] = wave.amplitude * std::cos(wave.frequency * x + wave.phase) + wave.offset;
    }
    if (squared_) out[m] = std::min<double>(out[m] * out[m], kLargestSquare);
  }
}

template <class T>
FeatureMap<T> FeatureMap<T>::select(const std::int64_t* chosen, Index count) const {
  FeatureMap part = identity(0);
  part.squared_ = squared_;
  const Index waves = std::ssize(waves_) / columns();
  for (const std::int64_t* j = chosen; j < chosen + count; ++j) {
    part.maps_.push_back(maps_[*j]);
    if (!tables_.empty()) part.tables_.push_back(tables_[*j]);
    for (Index m = 0; m < waves; ++m) part.waves_.push_back(waves_[*j * waves + m]);
  }
  return part;
}

template class FeatureMap<float>;
template class FeatureMap<double>;

}  // namespace stablefit
