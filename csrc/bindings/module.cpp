// stablefit._backend._native. Each binding converts its arguments, releases the GIL and calls one
// kernel.
#include "bindings/arrays.hpp"
#include "bindings/passes.hpp"
#include "bindings/products.hpp"
#include "bindings/solvers.hpp"
#include "core/dispatch.hpp"
#include "core/parallel.hpp"
#include "cpu/authors_batch.hpp"
#include "cpu/batch.hpp"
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
        const T* data = aligned_data<T>(values, "values");
        const Index count = values.size();
        without_gil([&] { tile_ops<T>().extremes(data, count, ends); });
        return std::pair{ends[0], ends[1]};
      },
      "values"_a.noconvert());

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

  module.def(
      "authors_batch",
      [](const Strided<T>& array, const Dense<double>& memory_logits, const Dense<T>& frequencies,
         const Dense<T>& phases) {
        const auto x = matrix_view(array, "x");
        require(x.column_stride == 1, "x", "must be in C order");
        const Index batch = x.rows - memory_logits.size(), steps = frequencies.size();
        require(batch > 0, "memory_logits", "leaves no rows to weigh");
        const double* fixed = dense_data(memory_logits, {x.rows - batch}, "memory_logits");
        const T* by_step = dense_data(frequencies, {steps}, "frequencies");
        const Matrix<const T> shifts{dense_data(phases, {steps, x.columns}, "phases"), steps,
                                     x.columns, x.columns, 1};
        const Logits result =
            without_gil([&] { return authors_batch(x, batch, fixed, by_step, shifts); });
        const py::array_t<double> logits(result.logits.size(), result.logits.data());
        return py::make_tuple(logits, result.values.before, result.values.after);
      },
      "x"_a.noconvert(), "memory_logits"_a, "frequencies"_a, "phases"_a);
}

}  // namespace
}  // namespace stablefit

PYBIND11_MODULE(_native, module) {
  using namespace stablefit;
  bind_loss<float>(module);
  bind_loss<double>(module);
  bind_passes(module);
  bind_solvers(module);
  bind_products(module);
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
