// Many matrices share the threads out among them, and a few use all threads in turn. A small matrix
// is one tile, whose memory is used again, and the next matrix is fetched while it is multiplied.
#include "cpu/covariance_batch.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <optional>
#include <vector>

#include "cpu/covariance.hpp"
#include "cpu/decorrelation.hpp"
#include "cpu/product.hpp"
#include "cpu/sweep.hpp"

namespace stablefit {
namespace {

template <class T>
class OneTile {
 public:
  static bool holds(Matrix<const T> x) { return x.rows <= 1024 && x.columns <= 128; }

  OneTile(Index n, Index p)
      : rows_(round_up(n, kStripBytes / sizeof(T))),
        size_(1 + p),
        columns_(size_ + 1 + kMaxPanel, rows_),
        maps_(p),
        sums_(size_ * (size_ + 1) / 2 + kSumsSlack),
        triangle_(sums_.size()),
        moments_(size_ * size_) {
    std::fill_n(columns_.row(0), rows_, T{1});
    std::fill_n(columns_.row(size_), rows_, T{0});
  }

  // The columns are only shifted, by the mean of a few rows. Returns false, with `cov` unfinished,
  // if that proves too far from the mean, or if a variance is near the ends of T's range.
  template <class Out>
  bool covariance(Matrix<const T> x, const T* weights, double factor, Lookahead next, Out* cov) {
    const Index p = x.columns, stride = columns_.out().row_stride;
    const Tile<T> tile{columns_.row(0), rows_, size_, stride};
    shift_by_sample(x);
    ops_.pack(x, maps_.data(), columns_of(tile, 1, p));
    std::copy_n(weights, x.rows, columns_.row(size_));
    std::ranges::fill(sums_, T{0});
    ops_.add_gram(tile, columns_.row(size_), columns_.row(size_ + 1), sums_.data(), next);
    const double share = 1.0 / sums_[0];
    std::ranges::transform(sums_, triangle_.begin(), [&](T sum) { return sum * share; });
    ops_.expand_gram(triangle_.data(), size_, moments_.data());

    constexpr double kLeast = 1e15 * std::numeric_limits<T>::min();
    const double* mean = &moments_[1];
    for (Index j = 0; j < p; ++j) {
      const double* row = &moments_[(j + 1) * size_ + 1];
      const double variance = row[j] - mean[j] * mean[j];
      if (!(std::isfinite(variance) && variance > kLeast && 4 * variance > mean[j] * mean[j]))
        return false;
      for (Index k = 0; k < p; ++k)
        cov[j * p + k] = static_cast<Out>(factor * (row[k] - mean[j] * mean[k]));
    }
    return true;
  }

 private:
  void shift_by_sample(Matrix<const T> x) {
    constexpr Index kSample = 8;
    for (Index j = 0; j < x.columns; ++j) {
      T sum = 0;
      for (Index i = 0; i < kSample; ++i) sum += at(x, i * x.rows / kSample, j);
      maps_[j] = {sum / kSample, 1, 0};
    }
  }

  const TileOps<T>& ops_ = tile_ops<T>();
  Index rows_, size_;
  Workspace<T> columns_;  // ones, the shifted columns, the weights, and scratch
  std::vector<Affine<T>> maps_;
  std::vector<T> sums_;
  std::vector<double> triangle_, moments_;
};

}  // namespace

template <class T, class Out>
void batch_cov(Stack<const T> x, const Stack<const T>* y, Weighting<T> weighting, Out* cov) {
  const Index n = x.first.rows, p = x.first.columns, q = y ? y->first.columns : p;
  const bool is_small = !y && x.count > 1 && OneTile<T>::holds(x.first);
  const Index run = is_small ? 32 : 1, tasks = ceil_div(x.count, run);
  const bool shares_out = is_small || x.count >= 4 * max_threads();
  const int workers = shares_out ? worker_count(tasks, 1.0 * x.count * n * p * (q + 32)) : 1;

  parallel_for(tasks, workers, [&](Index task, int) {
    std::optional<OneTile<T>> tile;
    if (is_small) tile.emplace(n, p);
    for (Index b = task * run; b < std::min(x.count, (task + 1) * run); ++b) {
      const Index own = weighting.per_matrix ? b : 0;
      const T* weights = weighting.weights + own * n;
      const double factor = weighting.factors[own];
      const Matrix<const T> rows = matrix_of(x, b), next = matrix_of(x, (b + 1) % x.count);
      Out* out = cov + b * p * q;
      if (y) {
        cross_cov(rows, matrix_of(*y, b), weights, factor, out);
      } else if (!tile || !tile->covariance(rows, weights, factor, lookahead(next), out)) {
        weighted_cov(rows, weights, factor, out);
      }
    }
  });
}

#define STABLEFIT_INSTANTIATE(T, Out) \
  template void batch_cov(Stack<const T>, const Stack<const T>*, Weighting<T>, Out*);
STABLEFIT_INSTANTIATE(float, float)
STABLEFIT_INSTANTIATE(float, double)
STABLEFIT_INSTANTIATE(double, float)
STABLEFIT_INSTANTIATE(double, double)

}  // namespace stablefit
