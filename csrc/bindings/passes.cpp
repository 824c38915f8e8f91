#include "bindings/passes.hpp"

#include "bindings/rows.hpp"
#include "cpu/knots.hpp"
#include "cpu/passes.hpp"
#include "cpu/weights.hpp"

namespace stablefit {
namespace {

using namespace pybind11::literals;

template <class T>
using Optional = std::optional<Dense<T>>;

// X is Paired<T> or Packed<T>.
template <class T, class X>
void bind_any_rows(py::module_& module) {
  module.def(
      "weighted_moments",
      [](const X& x, const Optional<T>& w, const py::object& map) {
        const Rows<T, X> rows(x, map);
        const T* weights = dense_data(w, {rows.count}, "w");
        const Output<double> moments({rows.size, rows.size});
        without_gil([&] { weighted_moments(rows.x, weights, rows.map, moments.data); });
        return moments.array;
      },
      "x"_a.noconvert(), "w"_a, "map"_a);

  module.def(
      "row_scores",
      [](const X& x, const py::object& map, const Dense<double>& form) {
        const Rows<T, X> rows(x, map);
        const double* coefficients = dense_data(form, {rows.size, rows.size}, "form");
        const Output<T> scores({rows.count});
        without_gil([&] { row_scores(rows.x, rows.map, coefficients, scores.data); });
        return scores.array;
      },
      "x"_a.noconvert(), "map"_a, "form"_a);

  module.def(
      "dual_pass",
      [](const X& x, const Optional<T>& base, const py::object& map, const Dense<double>& form,
         double low, double high, bool entropy, std::optional<Index> leading,
         const py::object& slope_moments) {
        const Rows<T, X> rows(x, map);
        const T* weights = dense_data(base, {rows.count}, "base");
        const Index count = leading.value_or(rows.size);
        require(0 < count && count <= rows.size, "leading", "is out of range");
        const Form matrix{dense_data(form, {rows.size, rows.size}, "form"), count};
        const Output<double> moments({rows.size, rows.size});
        double* slopes = writable<double>(slope_moments, {rows.size, rows.size}, "slope_moments");
        const WeightRule rule{low, high, entropy};
        const WeightSums sums = without_gil([&] {
          return dual_pass(rows.x, weights, rows.map, matrix, rule, moments.data, slopes);
        });
        return py::make_tuple(moments.array, sums.spread, sums.divergence);
      },
      "x"_a.noconvert(), "base"_a, "map"_a, "form"_a, "low"_a, "high"_a, "entropy"_a = false,
      "leading"_a = py::none(), "slope_moments"_a = py::none());
}

template <class T>
void bind_dense_rows(py::module_& module) {
  module.def(
      "features",
      [](const Paired<T>& x, const py::object& map) {
        const Rows<T, Paired<T>> rows(x, map);
        const Index n = rows.count, q = rows.map.features();
        const Output<T> out({n, q});
        without_gil([&] { write_features<T>(rows.x, rows.map, {out.data, n, q, q, 1}); });
        return out.array;
      },
      "x"_a.noconvert(), "map"_a);

  module.def(
      "group_sums",
      [](const Paired<T>& x, const Optional<T>& w, const py::object& map,
         const Optional<double>& codes, Index count) {
        const Rows<T, Paired<T>> rows(x, map);
        const T* weights = dense_data(w, {rows.count}, "w");
        const double* groups = dense_data(codes, {rows.count}, "codes");
        require(0 < count && count <= 1 << 20, "count", "is out of range");
        const Output<double> sums({count, 2 * rows.size + 1});
        without_gil([&] { group_sums(rows.x, weights, rows.map, groups, count, sums.data); });
        return sums.array;
      },
      "x"_a.noconvert(), "w"_a, "map"_a, "codes"_a, "count"_a);

  module.def(
      "rank_knots",
      [](const Strided<T>& given, const Optional<double>& mass, const Dense<double>& levels) {
        const Dense<T> array = given;
        const Index count = array.size();
        require(count > 0, "sorted", "is empty");
        const Output<double> out({2, kKnots});
        rank_knots(dense_data(array, {count}, "sorted"), dense_data(mass, {count}, "mass"), count,
                   dense_data(levels, {kKnots}, "levels"), out.data, out.data + kKnots);
        return out.array;
      },
      "sorted"_a.noconvert(), "mass"_a, "levels"_a);

  module.def(
      "weights_from_scores",
      [](const Strided<T>& given, double low, double high, bool entropy, const py::array& out) {
        const Dense<T> array = given;
        const Index count = array.size();
        const T* scores = dense_data(array, {count}, "scores");
        double* weights = writable<double>(out, {count}, "out");
        return without_gil(
            [&] { return weights_from_scores(scores, count, {low, high, entropy}, weights); });
      },
      "scores"_a.noconvert(), "low"_a, "high"_a, "entropy"_a, "out"_a);
}

void bind_weights(py::module_& module) {
  module.def(
      "rescale_weights",
      [](const py::array& array, double factor, double offset, double low, double high) {
        const Index count = array.size();
        double* weights = writable<double>(array, {count}, "weights");
        without_gil([&] { rescale_weights(weights, count, factor, offset, low, high); });
      },
      "weights"_a, "factor"_a, "offset"_a, "low"_a, "high"_a);

  module.def(
      "spread_of",
      [](const Dense<double>& array, const Optional<double>& base) {
        const Index count = array.size();
        const double* values = dense_data(array, {count}, "values");
        const double* weights = dense_data(base, {count}, "base");
        const Spread spread = without_gil([&] { return spread_of(values, weights, count); });
        return py::make_tuple(spread.mass, spread.mean, spread.squares);
      },
      "values"_a, "base"_a);

  module.def(
      "mass_between",
      [](const Dense<double>& array, const Optional<double>& base, double low, double high) {
        const Index count = array.size();
        const double* values = dense_data(array, {count}, "values");
        const double* weights = dense_data(base, {count}, "base");
        return without_gil([&] { return mass_between(values, weights, count, low, high); });
      },
      "values"_a, "base"_a, "low"_a, "high"_a);
}

}  // namespace

void bind_passes(py::module_& module) {
  bind_any_rows<float, Paired<float>>(module);
  bind_any_rows<double, Paired<double>>(module);
  bind_any_rows<float, Packed<float>>(module);
  bind_any_rows<double, Packed<double>>(module);
  bind_dense_rows<float>(module);
  bind_dense_rows<double>(module);
  bind_weights(module);
}

}  // namespace stablefit
