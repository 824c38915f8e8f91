#pragma once

#include <cstdint>
#include <vector>

#include "core/tile_ops.hpp"

namespace stablefit {

// Turns raw rows into features while they are packed, so that no (n, features) array exists.
template <class T>
class FeatureMap {
 public:
  // One affine function a column.
  explicit FeatureMap(std::vector<Affine<T>> maps);
  // One piecewise linear function a column, from (columns, kKnots) arrays. Knots do not decrease.
  FeatureMap(const double* knots, const double* values, Index columns);

  static FeatureMap identity(Index columns) {
    return FeatureMap(std::vector<Affine<T>>(columns, {0, 1, 0}));
  }
  // This map, followed by the same number of waves for each column.
  FeatureMap with_waves(std::vector<Wave<T>> waves) && {
    waves_ = std::move(waves);
    return std::move(*this);
  }
  // This map, followed by squaring each feature, up to a limit that keeps products finite.
  FeatureMap squared() && {
    squared_ = true;
    return std::move(*this);
  }
  // This map on some of its columns.
  FeatureMap select(const std::int64_t* chosen, Index count) const;

  Index columns() const { return maps_.size(); }
  Index features() const { return waves_.empty() ? columns() : waves_.size(); }
  // The affine functions, or null if the map does more.
  const Affine<T>* affine() const {
    return tables_.empty() && waves_.empty() && !squared_ ? maps_.data() : nullptr;
  }

  // Fills `tile`, which has features() columns, from x.
  void fill(const TileOps<T>& ops, SideBySide<const T> x, Tile<T> tile) const;
  void fill(const TileOps<T>& ops, Matrix<const T> x, Tile<T> tile) const {
    fill(ops, SideBySide<const T>{{}, x}, tile);
  }
  // One value's features.
  void at(Index column, T value, double* features) const;

 private:
  static constexpr T kHalf = 0.5;  // values and knots are halved, so no difference overflows
  static constexpr T kLargestSquare = 1e8;

  std::vector<Affine<T>> maps_;
  std::vector<KnotTable<T>> tables_;
  std::vector<Wave<T>> waves_;
  bool squared_ = false;
};

}  // namespace stablefit
