#include "cpu/covariance.hpp"

#include <algorithm>
#include <type_traits>
#include <vector>

#include "core/parallel.hpp"
#include "cpu/centring.hpp"
#include "cpu/product.hpp"

namespace stablefit {
namespace {

constexpr Index kMostRows = 4096;  // that are summed in the input's precision

template <class T>
Centring<T> scaled_centring(Matrix<const T> x, const std::vector<T>& shares) {
  Centring<T> centring(x, shares.data(), false);
  centring.scale_each_column();
  return centring;
}

// Writes the sums in the inputs' units. They may lie in `cov` itself.
template <class T, class Sum, class Out>
void restore_units(Matrix<const Sum> sums, const Centring<T>& left, const Centring<T>& right,
                   double factor, Out* cov) {
  std::vector<double> units(sums.columns);
  for (Index k = 0; k < sums.columns; ++k) units[k] = right.unit(k);
  const int workers = worker_count(sums.rows, 16.0 * sums.rows * sums.columns);
  parallel_for(sums.rows, workers, [&](Index j, int) {
    const Sum* from = &at(sums, j, 0);
    Out* to = cov + j * sums.columns;
    const double unit = left.unit(j);
    for (Index k = 0; k < sums.columns; ++k)
      to[k] = static_cast<Out>(from[k] * factor * (unit * units[k]));
  });
}

}  // namespace

template <class T, class Out>
bool wide_cov(Matrix<const T> x, const T* weights, double factor, Out* cov) {
  const Index n = x.rows, p = x.columns;
  if (p < 200 || n > std::min(kMostRows, 8 * p)) return false;
  const std::vector<T> shares = shares_of(weights, n);
  const Centring<T> centring = scaled_centring(x, shares);
  const Workspace<T> centred(n, p);
  centring.write(0, centred.out());

  constexpr bool kInPlace = std::is_same_v<T, Out>;
  const Workspace<T> room(kInPlace ? 0 : p, p);
  Matrix<T> sums = room.out();
  if constexpr (kInPlace) sums = {cov, p, p, p, 1};
  gram(transposed(centred.in()), shares.data(), sums);
  restore_units(read_only(sums), centring, centring, factor, cov);
  return true;
}

template <class T, class Out>
void cross_cov(Matrix<const T> x, Matrix<const T> y, const T* weights, double factor, Out* cov) {
  const Index n = x.rows, p = x.columns, q = y.columns;
  const std::vector<T> shares = shares_of(weights, n);
  const Centring<T> left = scaled_centring(x, shares), right = scaled_centring(y, shares);

  // Narrow rows are taken in chunks that stay in cache.
  const Index chunk = std::min(n, p + q <= 256 ? kMostRows / 8 : kMostRows);
  const Workspace<T> left_rows(chunk, p), right_rows(chunk, q), sums(p, q);
  std::vector<double> totals(n > chunk ? p * q : 0);
  for (Index first = 0; first < n; first += chunk) {
    const Matrix<T> a = slice(left_rows.out(), 0, n - first);
    const Matrix<T> b = slice(right_rows.out(), 0, n - first);
    left.write(first, a);
    right.write(first, b);
    multiply<T>({transposed(read_only(a)), read_only(b), &shares[first]}, sums.out());
    if (totals.empty()) return restore_units(sums.in(), left, right, factor, cov);
    for (Index j = 0; j < p; ++j) {
      for (Index k = 0; k < q; ++k) totals[j * q + k] += sums.row(j)[k];
    }
  }
  restore_units(Matrix<const double>{totals.data(), p, q, q, 1}, left, right, factor, cov);
}

#define STABLEFIT_INSTANTIATE(T, Out)                              \
  template bool wide_cov(Matrix<const T>, const T*, double, Out*); \
  template void cross_cov(Matrix<const T>, Matrix<const T>, const T*, double, Out*);
STABLEFIT_INSTANTIATE(float, float)
STABLEFIT_INSTANTIATE(float, double)
STABLEFIT_INSTANTIATE(double, float)
STABLEFIT_INSTANTIATE(double, double)

}  // namespace stablefit
