// The arguments that every pass takes: rows, dense or packed, and a feature map.
#pragma once

#include <cstring>
#include <vector>

#include "bindings/arrays.hpp"
#include "cpu/sparse.hpp"

namespace stablefit {

// Reads a stablefit._data.features.FeatureMap. None is the identity.
template <class T>
FeatureMap<T> feature_map(const py::object& map, Index p) {
  if (map.is_none()) return FeatureMap<T>::identity(p);
  if (py::hasattr(map, "squares_of")) return feature_map<T>(map.attr("squares_of"), p).squared();
  if (py::hasattr(map, "waves")) {
    const Dense<T> array = py::getattr(map, "waves");
    require(array.ndim() == 3 && array.size() > 0, "waves", "has the wrong shape");
    const T* values = dense_data(array, {p, array.shape(1), 4}, "waves");
    std::vector<Wave<T>> waves(p * array.shape(1));
    std::memcpy(waves.data(), values, array.nbytes());
    return feature_map<T>(py::getattr(map, "inner"), p).with_waves(std::move(waves));
  }
  if (py::hasattr(map, "knots")) {
    const Dense<double> knots = py::getattr(map, "knots"), values = py::getattr(map, "values");
    return FeatureMap<T>(dense_data(knots, {p, kKnots}, "knots"),
                         dense_data(values, {p, kKnots}, "values"), p);
  }
  std::vector<Affine<T>> maps(p);
  for (const auto& [name, member] : {std::pair{"shift", &Affine<T>::shift},
                                     {"scale", &Affine<T>::scale},
                                     {"offset", &Affine<T>::offset}}) {
    const Dense<double> array = py::getattr(map, name);
    const double* values = dense_data(array, {p}, name);
    for (Index j = 0; j < p; ++j) maps[j].*member = static_cast<T>(values[j]);
  }
  return FeatureMap<T>(std::move(maps));
}

// A stablefit._backend.packed.Packed.
template <class T>
struct Packed {
  Strided<T> dense;
  Dense<std::int64_t> positions, starts;
  Dense<std::int32_t> columns;
  Dense<T> values;
  Index width;
};

// An array, or a stablefit._backend.side_by_side.SideBySide.
template <class T>
struct Paired {
  std::optional<Strided<T>> left;
  Strided<T> right;
};

template <class T>
SideBySide<const T> view_of(const Paired<T>& paired) {
  const Matrix<const T> right = matrix_view(paired.right, "x");
  if (!paired.left) return {{}, right};
  const Matrix<const T> left = matrix_view(*paired.left, "x");
  require(left.rows == right.rows, "x", "has two sides with different numbers of rows");
  return {left, right};
}

template <class T>
SparseRows<T> view_of(const Packed<T>& packed) {
  require(packed.dense.ndim() == 2 && packed.dense.shape(0) > 0 && packed.width > 0, "x",
          "must be a matrix that is not empty");
  const Index n = packed.dense.shape(0), d = packed.dense.shape(1), count = packed.values.size();
  const SparseRows<T> x{
      d ? matrix_view(packed.dense, "x") : Matrix<const T>{nullptr, n, 0, 0, 0},
      dense_data(packed.positions, {d}, "positions"), dense_data(packed.starts, {n + 1}, "indptr"),
      dense_data(packed.columns, {count}, "indices"), dense_data(packed.values, {count}, "data")};
  const auto inside = [&](std::int64_t column) { return 0 <= column && column < packed.width; };
  require(x.starts[0] == 0 && x.starts[n] <= count && std::is_sorted(x.starts, x.starts + n + 1) &&
              std::all_of(x.positions, x.positions + d, inside) &&
              std::all_of(x.columns, x.columns + x.starts[n], inside),
          "x", "has an index out of range");
  return x;
}

template <class T, class X>
struct Rows {
  Rows(const X& given, const py::object& features)
      : x(view_of<T>(given)),
        count(shape(given).first),
        map(feature_map<T>(features, shape(given).second)),
        size(1 + map.features()) {}

  static std::pair<Index, Index> shape(const Paired<T>& a) {
    return {a.right.shape(0), a.right.shape(1) + (a.left ? a.left->shape(1) : 0)};
  }
  static std::pair<Index, Index> shape(const Packed<T>& a) { return {a.dense.shape(0), a.width}; }

  decltype(view_of<T>(std::declval<X>())) x;
  Index count;
  FeatureMap<T> map;
  Index size;  // of u = (1, features)
};

}  // namespace stablefit

template <class T>
struct pybind11::detail::type_caster<stablefit::Paired<T>> {
  PYBIND11_TYPE_CASTER(stablefit::Paired<T>, const_name("ndarray | SideBySide"));

  bool load(handle source, bool) {
    using Side = stablefit::Strided<T>;
    if (isinstance<Side>(source)) {
      value = {std::nullopt, reinterpret_borrow<Side>(source)};
      return true;
    }
    if (isinstance<array>(source) || !hasattr(source, "left") || !hasattr(source, "right"))
      return false;
    const object left = source.attr("left"), right = source.attr("right");
    if (!isinstance<Side>(left) || !isinstance<Side>(right)) return false;
    value = {reinterpret_borrow<Side>(left), reinterpret_borrow<Side>(right)};
    return true;
  }
};

template <class T>
struct pybind11::detail::type_caster<stablefit::Packed<T>> {
  PYBIND11_TYPE_CASTER(stablefit::Packed<T>, const_name("Packed"));

  bool load(handle source, bool) {
    if (!hasattr(source, "rest") || !isinstance<stablefit::Strided<T>>(source.attr("dense")))
      return false;
    const object rest = source.attr("rest");
    value = {
        getattr(source, "dense"), getattr(source, "positions"),
        getattr(rest, "indptr"),  getattr(rest, "indices"),
        getattr(rest, "data"),    tuple(rest.attr("shape"))[1].template cast<stablefit::Index>()};
    return true;
  }
};
