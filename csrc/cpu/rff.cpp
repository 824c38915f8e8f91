// Columns do not interact, so they are taken in bands whose features fit in cache.
#include "cpu/rff.hpp"

#include <numbers>

#include "cpu/passes.hpp"
#include "cpu/sweep.hpp"

namespace stablefit {
namespace {

// Calls visit(first column, the band of x, its waves).
template <class T, class Visit>
void for_each_band(Matrix<const T> x, Spectrum<T> spectrum, Visit visit) {
  const Index width = std::max<Index>(1, 48 / spectrum.count * 4);
  for (Index first = 0; first < x.columns; first += width) {
    const Matrix<const T> band = column_slice(x, first, width);
    std::vector<Wave<T>> waves(band.columns * spectrum.count);
    for (Index i = 0; i < std::ssize(waves); ++i) {
      const Index at = first * spectrum.count + i;
      waves[i] = {spectrum.frequencies[at], spectrum.phases[at], std::numbers::sqrt2_v<T>, 0};
    }
    visit(first, band, waves);
  }
}

}  // namespace

template <class T>
void rff(Matrix<const T> x, Spectrum<T> spectrum, Matrix<T> out) {
  const Index k = spectrum.count;
  for_each_band(x, spectrum, [&](Index first, Matrix<const T> band, const auto& waves) {
    const auto map = FeatureMap<T>::identity(band.columns).with_waves(waves);
    write_features<T>(band, map, column_slice(out, first * k, map.features()));
  });
}

template <class T>
void rff_grad(Matrix<const T> x, Spectrum<T> spectrum, Matrix<const T> upstream, T* grad_x,
              T* grad_frequencies, T* grad_phases) {
  const TileOps<T>& ops = tile_ops<T>();
  const Index k = spectrum.count;
  for_each_band(x, spectrum, [&](Index first, Matrix<const T> band, const auto& waves) {
    const Index p = band.columns, q = p * k;
    const auto plain = FeatureMap<T>::identity(p);
    const Matrix<T> out{grad_x + first, x.rows, p, x.columns, 1};
    const auto visit = [&](const Step<T>& step) {
      const Tile<T> values = columns_of(step.scratch, 0, p),
                    result = columns_of(step.scratch, p, p);
      plain.fill(ops, slice(band, step.first_row, step.rows), values);
      ops.wave_gradients(waves.data(), k, values, columns_of(step.tile, 1, q), result, step.sums);
      ops.unpack(result, slice(out, step.first_row, step.rows));
    };
    const auto sums = sweep<T>(ops, column_slice(upstream, first * k, q), nullptr,
                               FeatureMap<T>::identity(q), {2 * p, 2 * q}, visit);
    for (Index i = 0; i < q; ++i) {
      grad_frequencies[first * k + i] = static_cast<T>(sums[2 * i]);
      grad_phases[first * k + i] = static_cast<T>(sums[2 * i + 1]);
    }
  });
}

#define STABLEFIT_INSTANTIATE(T)                              \
  template void rff(Matrix<const T>, Spectrum<T>, Matrix<T>); \
  template void rff_grad(Matrix<const T>, Spectrum<T>, Matrix<const T>, T*, T*, T*);
STABLEFIT_INSTANTIATE(float)
STABLEFIT_INSTANTIATE(double)

}  // namespace stablefit
