// stablefit._backend._native. Each binding converts its arguments, releases the GIL and calls one
// kernel.
#include "bindings/rows.hpp"
#include "core/dispatch.hpp"
#include "core/parallel.hpp"
#include "cpu/batch.hpp"
#include "cpu/components.hpp"
#include "cpu/decorrelation.hpp"
#include "cpu/passes.hpp"

namespace stablefit {
namespace {

using namespace pybind11::literals;

template <class T>
using Optional = std::optional<Dense<T>>;

template <class T>
Spectrum<T> spectrum_view(const Dense<T>& frequencies, const Dense<T>& phases, Index p) {
  require(frequencies.ndim() == 2 && frequencies.size() > 0, "frequencies", "has the wrong shape");
  const Index k = frequencies.shape(1);
  return {dense_data(frequencies, {p, k}, "frequencies"), dense_data(phases, {p, k}, "phases"), k};
}

template <class T>
void bind_loss(py::module_& module) {
  module.def(
      "extremes",
      [](const py::array_t<T, 0>& given) {
        const Dense<T> values = given;
        require(values.size() > 0, "values", "is empty");
        T ends[2];
        tile_ops<T>().extremes(aligned_data<T>(values, "values"), values.size(), ends);
        return std::pair{ends[0], ends[1]};
      },
      "values"_a.noconvert());

  module.def(
      "weighted_cov",
      [](const Strided<T>& array, const Dense<T>& w, const py::array& out) {
        const auto x = matrix_view(array, "x");
        const T* weights = dense_data(w, {x.rows}, "w");
        const auto run = [&]<class Out>() {
          Out* cov = writable<Out>(out, {x.columns, x.columns}, "out");
          without_gil([&] { weighted_cov(x, weights, cov); });
        };
        out.itemsize() == 4 ? run.template operator()<float>() : run.template operator()<double>();
      },
      "x"_a.noconvert(), "w"_a, "out"_a);

  module.def(
      "decorrelation",
      [](const Strided<T>& array, const Dense<T>& w, const Optional<std::int64_t>& groups,
         const Optional<double>& pair_weights, const py::object& in_w, const py::object& in_x) {
        const auto x = matrix_view(array, "x");
        const T* weights = dense_data(w, {x.rows}, "w");
        const Pairs pairs{dense_data(groups, {x.columns}, "groups"),
                          dense_data(pair_weights, {x.columns, x.columns}, "pair_weights")};
        T* grad_w = writable<T>(in_w, {x.rows}, "grad_w");
        T* grad_x = writable<T>(in_x, {x.rows, x.columns}, "grad_x");
        return without_gil([&] { return decorrelation(x, weights, pairs, grad_w, grad_x); });
      },
      "x"_a.noconvert(), "w"_a, "groups"_a, "pair_weights"_a, "grad_w"_a, "grad_x"_a);

  module.def(
      "rff_loss",
      [](const Strided<T>& array, const Dense<T>& w, const Dense<T>& frequencies,
         const Dense<T>& phases, const py::object& in_w, const py::object& in_x) {
        const auto x = matrix_view(array, "x");
        const T* weights = dense_data(w, {x.rows}, "w");
        const auto spectrum = spectrum_view(frequencies, phases, x.columns);
        T* grad_w = writable<T>(in_w, {x.rows}, "grad_w");
        T* grad_x = writable<T>(in_x, {x.rows, x.columns}, "grad_x");
        return without_gil([&] { return rff_loss(x, weights, spectrum, grad_w, grad_x); });
      },
      "x"_a.noconvert(), "w"_a, "frequencies"_a, "phases"_a, "grad_w"_a, "grad_x"_a);
}

// X is Strided<T> or Packed<T>.
template <class T, class X>
void bind_passes(py::module_& module) {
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

  const auto bind = [&](const char* name, auto pass) {
    module.def(
        name,
        [pass](const X& x, const Optional<T>& base, const py::object& map,
               const Dense<double>& form, T low, T high) {
          const Rows<T, X> rows(x, map);
          const T* weights = dense_data(base, {rows.count}, "base");
          const double* coefficients = dense_data(form, {rows.size, rows.size}, "form");
          const Output<double> moments({rows.size, rows.size});
          const double spread = without_gil([&] {
            return pass(rows.x, weights, rows.map, coefficients, low, high, moments.data);
          });
          return py::make_tuple(moments.array, spread);
        },
        "x"_a.noconvert(), "base"_a, "map"_a, "form"_a, "low"_a, "high"_a);
  };
  bind("dual_pass", [](const auto&... arguments) { return dual_pass(arguments...); });
  if constexpr (std::is_same_v<X, Strided<T>>) bind("linear_pass", linear_pass<T>);
}

template <class T>
void bind_features(py::module_& module) {
  module.def(
      "features",
      [](const Strided<T>& x, const py::object& map) {
        const Rows<T, Strided<T>> rows(x, map);
        const Index n = rows.x.rows, q = rows.map.features();
        const Output<T> out({n, q});
        without_gil([&] { write_features<T>(rows.x, rows.map, {out.data, n, q, q, 1}); });
        return out.array;
      },
      "x"_a.noconvert(), "map"_a);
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
            without_gil([&] { return mixture_pass(x, weights, odds, count, moments.data); });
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
}

template <class T>
void bind_fourier(py::module_& module) {
  module.def(
      "rff",
      [](const Strided<T>& array, const Dense<T>& frequencies, const Dense<T>& phases,
         const py::array& out) {
        const auto x = matrix_view(array, "x");
        const auto spectrum = spectrum_view(frequencies, phases, x.columns);
        const Index q = x.columns * spectrum.count;
        T* features = writable<T>(out, {x.rows, q}, "out");
        without_gil([&] { rff<T>(x, spectrum, {features, x.rows, q, q, 1}); });
      },
      "x"_a.noconvert(), "frequencies"_a, "phases"_a, "out"_a);

  module.def(
      "rff_grad",
      [](const Strided<T>& array, const Dense<T>& frequencies, const Dense<T>& phases,
         const Strided<T>& grad_output) {
        const auto x = matrix_view(array, "x"), upstream = matrix_view(grad_output, "grad_output");
        const auto spectrum = spectrum_view(frequencies, phases, x.columns);
        const Index p = x.columns, k = spectrum.count;
        require(upstream.rows == x.rows && upstream.columns == p * k, "grad_output",
                "has the wrong shape");
        const Output<T> in_x({x.rows, p}), in_frequencies({p, k}), in_phases({p, k});
        without_gil([&] {
          rff_grad(x, spectrum, upstream, in_x.data, in_frequencies.data, in_phases.data);
        });
        return py::make_tuple(in_x.array, in_frequencies.array, in_phases.array);
      },
      "x"_a.noconvert(), "frequencies"_a, "phases"_a, "grad_output"_a.noconvert());

  module.def(
      "weigh_batch",
      [](const Strided<T>& array, const Dense<double>& memory_weights, const Dense<T>& frequencies,
         const Dense<T>& phases, double min_ess, double low, double high, int max_iter) {
        const auto x = matrix_view(array, "x");
        const auto spectrum = spectrum_view(frequencies, phases, x.columns);
        const Index batch = x.rows - memory_weights.size();
        require(batch > 0, "memory_weights", "leaves no rows to weigh");
        const double* fixed = dense_data(memory_weights, {x.rows - batch}, "memory_weights");
        const Descent result = without_gil(
            [&] { return weigh_batch(x, batch, fixed, spectrum, {min_ess, low, high}, max_iter); });
        const py::array_t<double> weights(result.weights.size(), result.weights.data());
        return py::make_tuple(weights, result.values.before, result.values.after);
      },
      "x"_a.noconvert(), "memory_weights"_a, "frequencies"_a, "phases"_a, "min_ess"_a, "low"_a,
      "high"_a, "max_iter"_a);
}

}  // namespace
}  // namespace stablefit

PYBIND11_MODULE(_native, module) {
  using namespace stablefit;
  bind_loss<float>(module);
  bind_loss<double>(module);
  bind_passes<float, Strided<float>>(module);
  bind_passes<double, Strided<double>>(module);
  bind_passes<float, Packed<float>>(module);
  bind_passes<double, Packed<double>>(module);
  bind_features<float>(module);
  bind_features<double>(module);
  bind_mixture(module);
  bind_fourier<float>(module);
  bind_fourier<double>(module);
  module.def("available_simd", available_simd);
  module.def("active_simd", active_simd);
  module.def("select_simd", select_simd, py::arg("name"));
  module.def("max_threads", max_threads);
  module.def("threading_layer", threading_layer);
  module.attr("KNOTS") = kKnots;
#if defined(__clang__)
  module.attr("COMPILER") = "Clang " __clang_version__;
#else
  module.attr("COMPILER") = "GCC " __VERSION__;
#endif
}
