#include "bindings/solvers.hpp"

#include <tuple>

#include "bindings/arrays.hpp"
#include "cpu/columns.hpp"
#include "cpu/components.hpp"
#include "cpu/mixture.hpp"
#include "cpu/two_loop.hpp"

namespace stablefit {
namespace {

using namespace pybind11::literals;

template <class T>
using Optional = std::optional<Dense<T>>;
using ColumnMajor = py::array_t<double, py::array::f_style>;

Matrix<double> output_view(ColumnMajor& array) {
  aligned_data<double>(array, "out");
  return {array.mutable_data(), array.shape(0), array.shape(1), 1, array.shape(0)};
}

// Lets Ctrl-C end a long kernel. It is called without the GIL.
void check_signals() {
  const py::gil_scoped_acquire acquire;
  if (PyErr_CheckSignals()) throw py::error_already_set();
}

void bind_mixture(py::module_& module) {
  module.def(
      "mixture_pass",
      [](const Strided<double>& array, const Optional<double>& w, const Dense<double>& forms) {
        const auto x = matrix_view(array, "x");
        require(forms.ndim() == 3 && forms.size() > 0, "forms", "has the wrong shape");
        const Index count = forms.shape(0), size = 1 + x.columns;
        const double* weights = dense_data(w, {x.rows}, "w");
        const double* odds = dense_data(forms, {count, size, size}, "forms");
        const Output<double> moments({count, size, size});
        const double sum =
            without_gil([&] { return expectation_step(x, weights, odds, count, moments.data); });
        return py::make_tuple(moments.array, sum);
      },
      "x"_a.noconvert(), "w"_a, "forms"_a);

  module.def(
      "components",
      [](const Dense<double>& array, Index lead) {
        require(array.ndim() == 3 && 0 < lead && lead <= array.shape(1), "parts",
                "has the wrong shape");
        const Index count = array.shape(0), size = array.shape(1), rest = size - lead;
        const double* parts = dense_data(array, {count, size, size}, "parts");
        const Output<double> residuals({count, size, rest}), forms({count, size, size});
        for (Index k = 0; k < count; ++k) {
          fit_component(parts + k * size * size, size, lead, residuals.data + k * size * rest,
                        forms.data + k * size * size);
        }
        return py::make_tuple(residuals.array, forms.array);
      },
      "parts"_a, "lead"_a);

  module.def(
      "fit_mixture",
      [](const Strided<double>& array, const Optional<double>& w, double total,
         const Dense<double>& whole, Index lead, const Dense<double>& start, int max_steps,
         double least_gain) {
        const auto x = matrix_view(array, "x");
        require(start.ndim() == 3 && start.size() > 0, "start", "has the wrong shape");
        const Index count = start.shape(0), size = 1 + x.columns;
        require(0 < lead && lead <= size, "lead", "is out of range");
        const Mixture mixture{.x = x,
                              .weights = dense_data(w, {x.rows}, "w"),
                              .total = total,
                              .whole = dense_data(whole, {size, size}, "whole"),
                              .lead = lead,
                              .components = count + 1};
        const Output<double> odds({count, size, size});
        std::copy_n(dense_data(start, {count, size, size}, "start"), start.size(), odds.data);
        const double likelihood = without_gil(
            [&] { return fit_mixture(mixture, max_steps, least_gain, check_signals, odds.data); });
        return py::make_tuple(odds.array, likelihood);
      },
      "x"_a.noconvert(), "w"_a, "total"_a, "whole"_a, "lead"_a, "start"_a, "max_steps"_a,
      "least_gain"_a);

  module.def(
      "link_terms",
      [](const Strided<double>& array, const Dense<double>& odds, const Dense<double>& maps,
         double share) {
        const auto x = matrix_view(array, "x");
        const Index size = 1 + x.columns;
        const double* form = dense_data(odds, {size, size}, "odds");
        const double* residuals = dense_data(maps, {2, size}, "maps");
        ColumnMajor terms({x.rows, Index{4}});
        const auto out = output_view(terms);
        without_gil([&] { link_terms(x, form, residuals, share, out); });
        return terms;
      },
      "x"_a.noconvert(), "odds"_a, "maps"_a, "share"_a);
}

template <class T>
void bind_map_columns(py::module_& module) {
  module.def(
      "map_columns",
      [](const Strided<T>& array, const Dense<double>& shift, const Dense<double>& scale,
         const Dense<double>& offset, ColumnMajor& result) {
        const auto x = matrix_view(array, "x");
        require(result.ndim() == 2 && result.shape(0) == x.rows && result.shape(1) == x.columns,
                "out", "has the wrong shape");
        const double* shifts = dense_data(shift, {x.columns}, "shift");
        const double* scales = dense_data(scale, {x.columns}, "scale");
        const double* offsets = dense_data(offset, {x.columns}, "offset");
        std::vector<Affine<double>> maps(x.columns);
        for (Index j = 0; j < x.columns; ++j) maps[j] = {shifts[j], scales[j], offsets[j]};
        const auto out = output_view(result);
        without_gil([&] { map_columns(x, maps.data(), out); });
      },
      "x"_a.noconvert(), "shift"_a, "scale"_a, "offset"_a, "out"_a.noconvert());
}

// A matrix with a linear map of u = (1, x) in each row.
Matrix<const double> linear_maps(const Dense<double>& array, Index size, const char* name) {
  require(array.ndim() == 2 && array.size() > 0, name, "has the wrong shape");
  return {dense_data(array, {array.shape(0), size}, name), array.shape(0), size, size, 1};
}

void bind_columns(py::module_& module) {
  module.def(
      "combine_columns",
      [](const Strided<double>& array, const Dense<double>& matrix) {
        const auto x = matrix_view(array, "x");
        require(matrix.ndim() == 2, "matrix", "has the wrong shape");
        const double* coefficients = dense_data(matrix, {1 + x.columns, matrix.shape(1)}, "matrix");
        ColumnMajor combined({x.rows, matrix.shape(1)});
        const auto out = output_view(combined);
        without_gil([&] { combine_columns(x, coefficients, out); });
        return combined;
      },
      "x"_a.noconvert(), "matrix"_a);

  module.def(
      "product_moments",
      [](const Strided<double>& first, const Strided<double>& second, const Optional<double>& w) {
        const auto left = matrix_view(first, "left"), right = matrix_view(second, "right");
        require(left.rows == right.rows, "right", "has the wrong shape");
        const double* weights = dense_data(w, {left.rows}, "w");
        const Index size = 1 + left.columns * right.columns;
        const Output<double> moments({size, size});
        without_gil([&] { product_moments(left, right, weights, moments.data); });
        return moments.array;
      },
      "left"_a.noconvert(), "right"_a.noconvert(), "w"_a);

  module.def(
      "squared_products",
      [](const Strided<double>& array, const Optional<double>& w, const Dense<double>& first,
         const Dense<double>& second) {
        const auto x = matrix_view(array, "x");
        const double* weights = dense_data(w, {x.rows}, "w");
        const auto left = linear_maps(first, 1 + x.columns, "left");
        const auto right = linear_maps(second, 1 + x.columns, "right");
        const Output<double> sums({left.rows, right.rows});
        without_gil([&] { squared_products(x, weights, left, right, sums.data); });
        return sums.array;
      },
      "x"_a.noconvert(), "w"_a, "left"_a, "right"_a);
}

// Each is a step, the change in the gradient, and the curvature.
using Pairs = std::vector<std::tuple<Dense<double>, Dense<double>, double>>;

std::vector<CurvaturePair> pair_views(const Pairs& pairs, Index size) {
  require(size > 0, "direction", "is empty");
  std::vector<CurvaturePair> views;
  for (const auto& [step, change, curvature] : pairs) {
    views.push_back(
        {dense_data(step, {size}, "step"), dense_data(change, {size}, "change"), curvature});
  }
  return views;
}

void bind_two_loop(py::module_& module) {
  module.def(
      "first_loop",
      [](const Pairs& pairs, double ridge, const py::array& array) {
        const Index size = array.size();
        const auto views = pair_views(pairs, size);
        double* direction = writable<double>(array, {size}, "direction");
        const Output<double> shares({std::ssize(views)});
        without_gil([&] { first_loop(views, ridge, size, direction, shares.data); });
        return shares.array;
      },
      "pairs"_a, "ridge"_a, "direction"_a.noconvert());

  module.def(
      "second_loop",
      [](const Pairs& pairs, double ridge, const py::array& array, const Dense<double>& given) {
        const Index size = array.size();
        const auto views = pair_views(pairs, size);
        double* direction = writable<double>(array, {size}, "direction");
        const double* shares = dense_data(given, {std::ssize(views)}, "shares");
        without_gil([&] { second_loop(views, ridge, size, direction, shares); });
      },
      "pairs"_a, "ridge"_a, "direction"_a.noconvert(), "shares"_a);
}

}  // namespace

void bind_solvers(py::module_& module) {
  bind_mixture(module);
  bind_map_columns<float>(module);
  bind_map_columns<double>(module);
  bind_columns(module);
  bind_two_loop(module);
}

}  // namespace stablefit
