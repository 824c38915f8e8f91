#include "bindings/products.hpp"

#include "bindings/arrays.hpp"
#include "core/subnormals.hpp"
#include "cpu/centring.hpp"
#include "cpu/covariance_batch.hpp"
#include "cpu/product.hpp"
#include "cpu/projection.hpp"

namespace stablefit {
namespace {

using namespace pybind11::literals;

// A new row-major array that starts on a cache line, which NumPy's own do not. `padded` keeps its
// rows apart as a Workspace's are.
template <class T>
struct AlignedOutput {
  AlignedOutput(Index rows, Index columns, bool padded = false) {
    require(rows > 0 && columns > 0 && 1.0 * rows * columns < 1e15, "the result", "is too large");
    const Index stride = padded ? Workspace<T>::stride_for(columns) : columns;
    auto buffer = std::make_unique<Buffer<T>>(rows * stride);
    matrix = {buffer->data(), rows, columns, stride, 1};
    const py::capsule owner(buffer.get(), [](void* own) { delete static_cast<Buffer<T>*>(own); });
    buffer.release();
    array = py::array_t<T>({rows, columns}, {stride * Index{sizeof(T)}, Index{sizeof(T)}},
                           matrix.data, owner);
  }
  Matrix<T> matrix;
  py::array array;
};

// `w` and `factors` have an entry for each matrix of the stack, or one for all.
template <class T, class Out>
void covariances(const Strided<T>& x_array, const std::optional<Strided<T>>& y_array,
                 const Dense<T>& w, const Dense<double>& factors, const py::array& out) {
  const auto x = stack_view(x_array, "x"), y = y_array ? stack_view(*y_array, "y") : x;
  const Index n = x.first.rows, p = x.first.columns, q = y.first.columns;
  require(y.count == x.count && y.first.rows == n, "y", "has the wrong shape");
  const bool own = factors.size() > 1;
  const T* weights = dense_data(w, {own ? x.count : 1, n}, "w");
  const double* factor = dense_data(factors, {own ? x.count : 1}, "factors");
  Out* cov = writable<Out>(out, {x.count, p, q}, "out");
  const Weighting<T> weighting{weights, factor, own};
  const auto* others = y_array ? &y : nullptr;
  without_gil([&] { batch_cov(x, others, weighting, cov); });
}

template <class T>
Projection<T> projection_view(const Strided<T>& frequencies, const Dense<T>& phases, Index p) {
  const auto matrix = matrix_view(frequencies, "frequencies");
  require(matrix.rows == p, "frequencies", "has the wrong shape");
  return {matrix, dense_data(phases, {matrix.columns}, "phases")};
}

template <class T>
void bind_projection(py::module_& module) {
  module.def(
      "project",
      [](const Strided<T>& array, const Strided<T>& frequencies, const Dense<T>& phases,
         py::object out) {
        const auto x = matrix_view(array, "x");
        const auto projection = projection_view(frequencies, phases, x.columns);
        const Index k = projection.frequencies.columns;
        if (out.is_none()) out = AlignedOutput<T>(x.rows, k).array;
        T* features = writable<T>(out, {x.rows, k}, "out");
        without_gil([&] { project(x, projection, features); });
        return out;
      },
      "x"_a.noconvert(), "frequencies"_a.noconvert(), "phases"_a, "out"_a);

  module.def(
      "project_grad",
      [](const Strided<T>& array, const Strided<T>& frequencies, const Dense<T>& phases,
         const Dense<T>& grad_output, std::array<bool, 3> wanted) {
        const auto x = matrix_view(array, "x");
        const auto projection = projection_view(frequencies, phases, x.columns);
        const Index p = x.columns, k = projection.frequencies.columns;
        const T* upstream = dense_data(grad_output, {x.rows, k}, "grad_output");
        const Output<T> in_x({x.rows, p}, wanted[0]), in_frequencies({p, k}, wanted[1]),
            in_phases({k}, wanted[2]);
        without_gil([&] {
          project_grad(x, projection, upstream, in_x.data, in_frequencies.data, in_phases.data);
        });
        return py::make_tuple(in_x.array, in_frequencies.array, in_phases.array);
      },
      "x"_a.noconvert(), "frequencies"_a.noconvert(), "phases"_a, "grad_output"_a, "wanted"_a);
}

// What the losses in stablefit.torch are made of on the CPU.
template <class T>
void bind_building_blocks(py::module_& module) {
  module.def(
      "centre",
      [](const Strided<T>& array, const Dense<T>& share_array) {
        const auto x = matrix_view(array, "x");
        const T* shares = dense_data(share_array, {x.rows}, "shares");
        const AlignedOutput<T> centred(x.rows, x.columns, x.columns >= 256);
        const Output<T> variances({x.columns});
        without_gil([&] {
          const FlushSubnormals flush;
          std::fill_n(variances.data, x.columns, T{0});
          Centring<T>(x, shares, true).write(0, centred.matrix, variances.data);
        });
        return py::make_tuple(centred.array, variances.array);
      },
      "x"_a.noconvert(), "shares"_a);

  // (left · diag(inner) · right + Σ terms ∘ their factors) ∘ columns. Each factor scales a column.
  module.def(
      "multiply",
      [](const Strided<T>& left_array, const Strided<T>& right_array, const Dense<T>& inner,
         const std::vector<std::pair<Strided<T>, Dense<T>>>& plus,
         const std::optional<Dense<T>>& columns) {
        const auto left = matrix_view(left_array, "left"),
                   right = matrix_view(right_array, "right");
        require(left.columns == right.rows, "right", "has the wrong shape");
        const Product<T> product{left, right, dense_data(inner, {left.columns}, "inner")};
        std::vector<Term<T>> terms;
        for (const auto& [array, factors] : plus) {
          const auto term = matrix_view(array, "plus");
          require(
              term.rows == left.rows && term.columns == right.columns && term.column_stride == 1,
              "plus", "has the wrong shape or layout");
          terms.push_back({term, dense_data(factors, {right.columns}, "plus")});
        }
        const T* scales = dense_data(columns, {right.columns}, "columns");
        const AlignedOutput<T> result(left.rows, right.columns);
        without_gil([&] {
          const FlushSubnormals flush;
          multiply(product, result.matrix, add_and_scale(terms, scales));
        });
        return result.array;
      },
      "left"_a.noconvert(), "right"_a.noconvert(), "inner"_a, "plus"_a, "columns"_a);

  module.def(
      "gram",
      [](const Strided<T>& array, const Dense<T>& inner) {
        const auto x = matrix_view(array, "x");
        const T* weights = dense_data(inner, {x.columns}, "inner");
        const AlignedOutput<T> result(x.rows, x.rows, true);
        without_gil([&] {
          const FlushSubnormals flush;
          gram(x, weights, result.matrix);
        });
        return result.array;
      },
      "x"_a.noconvert(), "inner"_a);

  module.def(
      "column_dots",
      [](const Strided<T>& left_array, const Strided<T>& right_array) {
        const auto left = matrix_view(left_array, "left"),
                   right = matrix_view(right_array, "right");
        require(left.rows == right.rows && left.columns == right.columns, "right",
                "has the wrong shape");
        require(left.column_stride == 1 && right.column_stride == 1, "left", "is not row-major");
        const Output<T> sums({left.columns});
        without_gil([&] {
          const FlushSubnormals flush;
          column_dots(left, right, sums.data);
        });
        return sums.array;
      },
      "left"_a.noconvert(), "right"_a.noconvert());
}

template <class T>
void bind_all(py::module_& module) {
  module.def(
      "weighted_cov",
      [](const Strided<T>& x, const std::optional<Strided<T>>& y, const Dense<T>& w,
         const Dense<double>& factors, const py::array& out) {
        (out.itemsize() == 4 ? covariances<T, float> : covariances<T, double>)(x, y, w, factors,
                                                                               out);
      },
      "x"_a.noconvert(), "y"_a.noconvert(), "w"_a, "factors"_a, "out"_a);
  bind_projection<T>(module);
  bind_building_blocks<T>(module);
}

}  // namespace

void bind_products(py::module_& module) {
  bind_all<float>(module);
  bind_all<double>(module);
}

}  // namespace stablefit
