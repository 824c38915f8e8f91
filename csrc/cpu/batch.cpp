// The objective is vᵀQv in the weights v of all rows, with Q = K + K ∘ K - (each column's own
// block) and K = zzᵀ. The wide form builds the batch's part of Q once, and a step then costs
// batch². The tall form applies Q through the moments, for batches that are large for their width.
#include "cpu/batch.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "core/buffer.hpp"
#include "cpu/dot.hpp"
#include "cpu/passes.hpp"
#include "cpu/product.hpp"

namespace stablefit {
namespace {

using Vector = std::vector<double>;

constexpr Index kMostWideRows = 6144;  // Q is then 300 MB

// Gives a column mean 0 and variance 1, or makes it 0 if it varies by no more than `noise`.
template <class T>
void standardise(T* column, Index n, double noise) {
  const double origin = column[0];
  const double mean = origin + sum_of(n, [=](Index i) { return column[i] - origin; }) / n;
  const auto square = [=](Index i) { return (column[i] - mean) * (column[i] - mean); };
  const double deviation = std::sqrt(sum_of(n, square) / n);
  const double factor = deviation > noise ? 1 / deviation : 0;
  for (Index i = 0; i < n; ++i) column[i] = static_cast<T>((column[i] - mean) * factor);
}

// z, column-major.
template <class T>
Buffer<T> standard_features(Matrix<const T> x, Spectrum<T> spectrum) {
  const Index n = x.rows, p = x.columns;
  const Buffer<T> columns(n * p);
  write_features<T>(x, FeatureMap<T>::identity(p), {columns.data(), n, p, 1, n});
  for (Index j = 0; j < p; ++j) standardise(columns.data() + j * n, n, 0);
  Buffer<T> z(n * p * spectrum.count);
  rff<T>({columns.data(), n, p, 1, n}, spectrum, {z.data(), n, p * spectrum.count, 1, n});
  // A wave that is flat over the rows holds only rounding error.
  for (Index j = 0; j < p * spectrum.count; ++j) standardise(z.data() + j * n, n, 1e-4);
  return z;
}

// Subtracts from `q` the Gram matrix of the products of features within each column.
template <class T>
void subtract_own_blocks(Matrix<const T> z, Index k, Index batch, const double* memory_weights,
                         Vector& q) {
  const Index size = batch + 1, capacity = 4096;
  const Buffer<T> products(size * capacity);
  const std::vector<T> weights(memory_weights, memory_weights + z.rows - batch);
  Index count = 0;
  const auto flush = [&] {
    const Workspace<T> sums(size, size);
    gram<T>({products.data(), size, count, 1, size}, nullptr, sums.out());
    for (Index i = 0; i < size; ++i) {
      for (Index l = 0; l < size; ++l) q[i * size + l] -= sums.row(i)[l];
    }
    count = 0;
  };
  for (Index j = 0; j < z.columns; ++j) {
    for (Index l = j - j % k; l <= j; ++l) {
      if (count == capacity) flush();
      const T *a = z.data + j * z.rows, *b = z.data + l * z.rows;
      const T factor = l == j ? 1 : std::numbers::sqrt2_v<T>;
      T* out = products.data() + size * count++;
      for (Index i = 0; i < batch; ++i) out[i] = factor * a[i] * b[i];
      const auto term = [&](Index i) { return weights[i] * a[batch + i] * b[batch + i]; };
      out[batch] = factor * static_cast<T>(sum_of(z.rows - batch, term));
    }
  }
  flush();
}

// The memory's weights are fixed, so all its rows fold into one last row and column of Q.
template <class T>
Vector wide_form(Matrix<const T> z, Index k, Index batch, const double* memory_weights) {
  const Index n = z.rows, size = batch + 1;
  Vector q(size * size);
  const Workspace<T> inner(n, n);
  gram<T>(z, nullptr, inner.out());
  for (Index i = 0; i < n; ++i) {
    double* row = &q[std::min(i, batch) * size];
    const double weight = i < batch ? 1 : memory_weights[i - batch];
    const auto entry = [&](Index l) { return weight * inner.row(i)[l] * (1.0 + inner.row(i)[l]); };
    for (Index l = 0; l < batch; ++l) row[l] += entry(l);
    row[batch] += sum_of(n - batch, [&](Index l) { return memory_weights[l] * entry(batch + l); });
  }
  subtract_own_blocks(z, k, batch, memory_weights, q);
  return q;
}

template <class Quadratic>
Descent descend_serially(Quadratic quadratic, Index batch, WeightLimits limits, int max_iter) {
  Vector workspace(kDescentVectors * batch), weights(batch);
  const Values values =
      descend(SerialTeam{batch}, quadratic, limits, max_iter, workspace.data(), weights.data());
  return {std::move(weights), values};
}

template <class T>
auto tall_form(Matrix<const T> z, Index k, Index batch, const double* memory_weights) {
  std::vector<T> all(z.rows), scores(batch);
  std::copy_n(memory_weights, z.rows - batch, all.begin() + batch);
  return [=](const double* weights, double* slope) mutable {
    const Index size = z.columns + 1;
    const auto map = FeatureMap<T>::identity(z.columns);
    Vector form(size * size);
    std::copy_n(weights, batch, all.begin());
    weighted_moments(z, all.data(), map, form.data());
    form[0] = 0;
    for (Index j = 0; j < z.columns; ++j) std::fill_n(&form[(j + 1) * size + 1 + j - j % k], k, 0);
    const double value =
        dot(form.data(), form.data(), size * size) - dot(form.data(), form.data(), size);
    for (Index j = 1; j < size; ++j) form[j] = form[j * size] /= 2;
    row_scores(slice(z, 0, batch), map, form.data(), scores.data());
    std::ranges::copy(scores, slope);
    return value;
  };
}

// Minimises (w, 1)ᵀ q (w, 1), for a symmetric q of side batch + 1.
Descent descend_matrix(const double* q, Index batch, WeightLimits limits, int max_iter) {
  const auto quadratic = [=](const double* weights, double* slope) {
    const auto row = [&](Index i) {
      return dot(q + i * (batch + 1), weights, batch) + q[i * (batch + 1) + batch];
    };
    for (Index i = 0; i < batch; ++i) slope[i] = row(i);
    return dot(slope, weights, batch) + row(batch);
  };
  return descend_serially(quadratic, batch, limits, max_iter);
}

}  // namespace

template <class T>
Descent weigh_batch(Matrix<const T> x, Index batch, const double* memory_weights,
                    Spectrum<T> spectrum, WeightLimits limits, int max_iter) {
  const Index n = x.rows, k = spectrum.count, q = x.columns * k;
  if (x.columns == 1) return {Vector(batch, 1), {0, 0}};  // no pairs
  const Buffer<T> features = standard_features(x, spectrum);
  const Matrix<const T> z{features.data(), n, q, 1, n};

  // In multiply-adds of the tile kernels. One in float64 outside them costs about 30.
  const double steps = max_iter, square = 1.0 * batch * batch;
  const double wide_cost = 0.5 * q * n * n + square * (0.25 * q * (k + 1) + 30 * steps);
  const double tall_cost = steps * q * q * (0.5 * (n + batch) + 300);
  const bool wide = n <= q || (n <= kMostWideRows && wide_cost < tall_cost);
  Descent result =
      wide ? descend_matrix(wide_form(z, k, batch, memory_weights).data(), batch, limits, max_iter)
           : descend_serially(tall_form(z, k, batch, memory_weights), batch, limits, max_iter);

  const double total = std::accumulate(memory_weights, memory_weights + n - batch, 1.0 * batch);
  for (double* value : {&result.values.before, &result.values.after}) {
    *value = std::max(*value, 0.0) / (total * total * q * (q - k + 1));
  }
  return result;
}

template Descent weigh_batch(Matrix<const float>, Index, const double*, Spectrum<float>,
                             WeightLimits, int);
template Descent weigh_batch(Matrix<const double>, Index, const double*, Spectrum<double>,
                             WeightLimits, int);

}  // namespace stablefit
