// With d = x - μ, G = P ∘ C and W = Σw:  ∂L/∂wᵢ = 2 (dᵢᵀGdᵢ - L) / W,  ∂L/∂xᵢ = 4 wᵢ G dᵢ / W.
//
// C takes one pass and each gradient another. Products are taken of z = (x - shift) * scale, with
// the shift near the mean, because E[xxᵀ] - μμᵀ cancels to nothing on a column such as a year.
// The shift and the scale come from a few rows, and the pass is repeated if they prove poor.
#include "cpu/decorrelation.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

#include "core/buffer.hpp"
#include "cpu/dot.hpp"
#include "cpu/passes.hpp"
#include "cpu/wide.hpp"

namespace stablefit {
namespace {

// A power of two that brings `size` near 1, so that scaling rounds nothing.
template <class T>
T scale_for(double size) {
  if (!(size > 0) || !std::isfinite(size)) return 1;
  constexpr int kLimit = std::numeric_limits<T>::max_exponent - 2;
  return std::ldexp(T{1}, std::clamp(-std::ilogb(size), -kLimit, kLimit));
}

// Shifts and scales from up to 16 evenly spaced rows that have weight.
template <class T>
std::vector<Affine<T>> guess_maps(Matrix<const T> x, const T* weights) {
  std::vector<Index> sample;
  for (Index i = 0; i < x.rows; i += ceil_div(x.rows, 16)) {
    while (i + 1 < x.rows && weights[i] == 0) ++i;
    if (weights[i] != 0 || sample.empty()) sample.push_back(i);
  }
  std::vector<Affine<T>> maps(x.columns);
  for (Index j = 0; j < x.columns; ++j) {
    const T* column = x.data + j * x.column_stride;
    const double origin = column[sample[0] * x.row_stride];
    double sum = 0, reach = 0;
    for (Index i : sample) {
      const double difference = column[i * x.row_stride] - origin;
      sum += difference;
      reach = std::max(reach, std::abs(difference));
    }
    maps[j] = {static_cast<T>(origin + sum / sample.size()), scale_for<T>(reach), 0};
  }
  return maps;
}

// The weighted mean and covariance of z.
template <class T>
class Centred {
 public:
  // `moments` is room for (p + 1)² values. A row of them may be overwritten once it has been read.
  Centred(Matrix<const T> x, const T* weights, double* moments)
      : maps(guess_maps(x, weights)), size(x.columns + 1), moments_(moments), means_(x.columns) {
    for (int attempt = 0;; ++attempt) {
      weighted_moments(x, weights, FeatureMap<T>(maps), moments);
      total = moments_[0];
      share_ = 1 / total;
      for (Index j = 0; j < x.columns; ++j) means_[j] = moments_[j + 1] * share_;
      if (attempt == 3 || !recentre()) break;
    }
    for (Index j = 0; j < x.columns; ++j) units.push_back(1.0 / maps[j].scale);
  }

  double mean(Index j) const { return means_[j]; }
  // In x's units.
  double cov(Index j, Index k) const { return scaled_cov(j, k) * (units[j] * units[k]); }

  std::vector<Affine<T>> maps;
  std::vector<double> units;  // of z, in x
  Index size;
  double total = 0;

 private:
  double scaled_cov(Index j, Index k) const {
    return moments_[(j + 1) * size + k + 1] * share_ - mean(j) * mean(k);
  }

  // Moves each shift that is over two standard deviations from the mean. Says whether any moved.
  bool recentre() {
    bool moved = false;
    for (Index j = 0; j + 1 < size; ++j) {
      const T shift = static_cast<T>(maps[j].shift + mean(j) / maps[j].scale);
      if (mean(j) * mean(j) > 4 * scaled_cov(j, j) && shift != maps[j].shift) {
        maps[j].shift = shift;
        moved = true;
      }
    }
    return moved;
  }

  const double* moments_;
  std::vector<double> means_;
  double share_ = 0;
};

}  // namespace

template <class T>
void weighted_cov(Matrix<const T> x, const T* weights, double* cov) {
  const Centred<T> z(x, weights, cov);
  std::vector<double> row(x.columns);
  for (Index j = 0; j < x.columns; ++j) {
    for (Index k = 0; k < x.columns; ++k) row[k] = z.cov(j, k);
    std::ranges::copy(row, cov + j * x.columns);
  }
}

template <class T>
double decorrelation(Matrix<const T> x, const T* weights, Pairs pairs, T* grad_w, T* grad_x) {
  if (const auto loss = wide_decorrelation(x, weights, pairs, grad_w, grad_x)) return *loss;
  const Index p = x.columns, size = p + 1;
  const Buffer<double> form(size * size);
  const Centred<T> z(x, weights, form.data());

  // Row j + 1 of `form` becomes the coefficients of (Gd)ⱼ on u = (1, z).
  std::vector<double> cov(p);
  double loss = 0;
  for (Index j = 0; j < p; ++j) {
    double* row = &form[(j + 1) * size];
    for (Index k = 0; k < p; ++k) cov[k] = z.cov(j, k);
    // A pair without weight still multiplies, so that NaN in any column reaches the loss.
    double* g = row + 1;
    for (Index k = 0; k < p; ++k) g[k] = cov[k] * (pairs.weights ? pairs.weights[j * p + k] : 1);
    for (Index k = 0; pairs.groups && k < p; ++k) g[k] *= pairs.groups[j] != pairs.groups[k];
    g[j] = 0 * cov[j];
    loss += dot(g, cov.data(), p);
    for (Index k = 0; k < p; ++k) g[k] *= z.units[k];
    row[0] = -sum_of(p, [&](Index k) { return g[k] * z.mean(k); });
  }
  if (!std::isfinite(loss)) return loss;

  const FeatureMap<T> map(z.maps);
  if (grad_x) {
    std::vector<T> matrix(p * size);
    for (Index i = 0; i < p * size; ++i) matrix[i] = static_cast<T>(4 / z.total * form[size + i]);
    row_products<T>(x, weights, map, matrix.data(), {grad_x, x.rows, p, p, 1});
  }
  if (grad_w) {
    // Multiplying by dⱼ = unitⱼ (zⱼ - meanⱼ) and summing over j gives the quadratic form.
    form[0] = -2 / z.total * loss;
    for (Index j = 0; j < p; ++j) {
      double* row = &form[(j + 1) * size];
      const double factor = 2 / z.total * z.units[j];
      for (Index k = 0; k < size; ++k) row[k] *= factor;
      form[j + 1] = row[0];
      form[0] -= row[0] * z.mean(j);
    }
    row_scores(x, map, form.data(), grad_w);
  }
  return loss;
}

template void weighted_cov(Matrix<const float>, const float*, double*);
template void weighted_cov(Matrix<const double>, const double*, double*);
template double decorrelation(Matrix<const float>, const float*, Pairs, float*, float*);
template double decorrelation(Matrix<const double>, const double*, Pairs, double*, double*);

}  // namespace stablefit
