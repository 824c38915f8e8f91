// With d = x - μ, G = P ∘ C and W = Σw:  ∂L/∂wᵢ = 2 (dᵢᵀGdᵢ - L) / W,  ∂L/∂xᵢ = 4 wᵢ G dᵢ / W.
//
// C takes one pass and each gradient another. Products are taken of z = (x - shift) * scale, with
// the shift near the mean, because E[xxᵀ] - μμᵀ cancels to nothing on a column such as a year.
// The shift and the scale come from a few rows, and the pass is repeated if they prove poor.
#include "cpu/decorrelation.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <vector>

#include "core/buffer.hpp"
#include "cpu/covariance.hpp"
#include "cpu/dot.hpp"
#include "cpu/passes.hpp"
#include "cpu/sweep.hpp"
#include "cpu/wide.hpp"

namespace stablefit {
namespace {

// What the loss is taken of: the columns of x, or their Fourier features.
template <class T>
struct Source {
  Matrix<const T> x;
  std::vector<Wave<T>> waves;

  Index features() const { return waves.empty() ? x.columns : std::ssize(waves); }

  // The features, each through its own affine map.
  FeatureMap<T> through(const std::vector<Affine<T>>& maps) const {
    if (waves.empty()) return FeatureMap<T>(maps);
    std::vector<Wave<T>> moved = waves;
    for (Index j = 0; j < features(); ++j) {
      moved[j].amplitude *= maps[j].scale;
      moved[j].offset = -maps[j].shift * maps[j].scale;
    }
    return FeatureMap<T>::identity(x.columns).with_waves(std::move(moved));
  }
};

// Shifts and scales from up to 16 evenly spaced rows that have weight.
template <class T>
std::vector<Affine<T>> guess_maps(const Source<T>& source, const T* weights) {
  Matrix<const T> x = source.x;
  std::vector<Index> sample;
  for (Index i = 0; i < x.rows; i += ceil_div(x.rows, 16)) {
    while (i + 1 < x.rows && weights[i] == 0) ++i;
    if (weights[i] != 0 || sample.empty()) sample.push_back(i);
  }
  std::vector<T> features;
  if (!source.waves.empty()) {
    const Index q = source.features(), count = q / x.columns;
    for (Index& i : sample) {
      for (Index j = 0; j < q; ++j) {
        const Wave<T>& wave = source.waves[j];
        const T value = x.data[i * x.row_stride + j / count * x.column_stride];
        features.push_back(wave.amplitude * std::cos(wave.frequency * value + wave.phase));
      }
      i = std::ssize(features) / q - 1;
    }
    x = {features.data(), std::ssize(sample), q, q, 1};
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
  Centred(const Source<T>& source, const T* weights, double* moments)
      : maps(guess_maps(source, weights)),
        size(source.features() + 1),
        moments_(moments),
        means_(size - 1) {
    for (int attempt = 0;; ++attempt) {
      weighted_moments(source.x, weights, source.through(maps), moments);
      total = moments_[0];
      share_ = 1 / total;
      for (Index j = 0; j + 1 < size; ++j) means_[j] = moments_[j + 1] * share_;
      if (attempt == 3 || !recentre()) break;
    }
    for (const Affine<T>& map : maps) units.push_back(1.0 / map.scale);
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

// The chain rule through the waves, tile by tile. `matrix` gives the gradient in the features.
template <class T>
void chain_waves(const Source<T>& source, const T* weights, const FeatureMap<T>& map,
                 const T* matrix, T* grad_x) {
  const TileOps<T>& ops = tile_ops<T>();
  const Matrix<const T> x = source.x;
  const Index p = x.columns, q = source.features();
  const auto plain = FeatureMap<T>::identity(p);
  sweep(ops, x, weights, map, {q + 2 * p, 2 * q}, [&](const Step<T>& step) {
    const Tile<T> upstream = columns_of(step.scratch, 0, q),
                  values = columns_of(step.scratch, q, p),
                  result = columns_of(step.scratch, q + p, p);
    ops.weighted_product(step.tile, matrix, step.weights, upstream);
    plain.fill(ops, slice(x, step.first_row, step.rows), values);
    ops.wave_gradients(source.waves.data(), q / p, values, upstream, result, step.sums);
    ops.unpack(result, slice(Matrix<T>{grad_x, x.rows, p, p, 1}, step.first_row, step.rows));
  });
}

template <class T>
double tall_decorrelation(const Source<T>& source, const T* weights, Pairs pairs, T* grad_w,
                          T* grad_x) {
  const Matrix<const T> x = source.x;
  const Index p = source.features(), size = p + 1;
  const Buffer<double> form(size * size);
  const Centred<T> z(source, weights, form.data());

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

  const FeatureMap<T> map = source.through(z.maps);
  if (grad_x) {
    std::vector<T> matrix(p * size);
    for (Index i = 0; i < p * size; ++i) matrix[i] = static_cast<T>(4 / z.total * form[size + i]);
    if (source.waves.empty()) {
      row_products<T>(x, weights, map, matrix.data(), {grad_x, x.rows, p, p, 1});
    } else {
      chain_waves(source, weights, map, matrix.data(), grad_x);
    }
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

}  // namespace

template <class T, class Out>
void weighted_cov(Matrix<const T> x, const T* weights, double factor, Out* cov) {
  if (wide_cov(x, weights, factor, cov)) return;
  const Index p = x.columns;
  const Buffer<double> moments((p + 1) * (p + 1));
  const Centred<T> z({x, {}}, weights, moments.data());
  for (Index j = 0; j < p; ++j) {
    for (Index k = 0; k < p; ++k) cov[j * p + k] = static_cast<Out>(factor * z.cov(j, k));
  }
}

template <class T>
double decorrelation(Matrix<const T> x, const T* weights, Pairs pairs, T* grad_w, T* grad_x) {
  if (const auto loss = wide_decorrelation(x, weights, pairs, grad_w, grad_x)) return *loss;
  return tall_decorrelation<T>({x, {}}, weights, pairs, grad_w, grad_x);
}

template <class T>
double rff_loss(Matrix<const T> x, const T* weights, Spectrum<T> spectrum, T* grad_w, T* grad_x) {
  Source<T> source{x, {}};
  std::vector<std::int64_t> groups;
  for (Index j = 0; j < x.columns * spectrum.count; ++j) {
    source.waves.push_back(
        {spectrum.frequencies[j], spectrum.phases[j], std::numbers::sqrt2_v<T>, 0});
    groups.push_back(j / spectrum.count);
  }
  return tall_decorrelation(source, weights, {groups.data(), nullptr}, grad_w, grad_x);
}

#define STABLEFIT_INSTANTIATE(T)                                           \
  template void weighted_cov(Matrix<const T>, const T*, double, float*);   \
  template void weighted_cov(Matrix<const T>, const T*, double, double*);  \
  template double decorrelation(Matrix<const T>, const T*, Pairs, T*, T*); \
  template double rff_loss(Matrix<const T>, const T*, Spectrum<T>, T*, T*);
STABLEFIT_INSTANTIATE(float)
STABLEFIT_INSTANTIATE(double)

}  // namespace stablefit
