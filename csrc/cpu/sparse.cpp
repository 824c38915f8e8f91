// A sparse column's feature is c + δ, where c is its value at 0, so δ is sparse too. With v = (1,
// dense features, δ), u = v + c. The dense part of v goes through the tile kernels, its products
// with δ are grouped sums, and c enters once, as a change of rank two to a form or to the moments.
//
// That last step cancels if c is large: if the weight lies on rows whose values are far from 0.
// Such a column is made dense first.
#include "cpu/sparse.hpp"

#include <algorithm>
#include <cmath>
#include <vector>

#include "core/buffer.hpp"
#include "core/dispatch.hpp"
#include "core/parallel.hpp"
#include "cpu/dot.hpp"

namespace stablefit {
namespace {

// The same rows, with each column made dense whose features at 0 are far from the map's centre.
template <class T>
class NearZero {
 public:
  NearZero(const SparseRows<T>& x, const FeatureMap<T>& map)
      : rows(x), positions_(x.positions, x.positions + x.dense.columns) {
    constexpr double kFar = 4;  // a map's features have a deviation of about 1
    const Index n = x.dense.rows, given = x.dense.columns;
    std::vector<Index> slot(map.columns(), -1);
    for (Index j = 0; j < given; ++j) slot[x.positions[j]] = j;
    std::vector<double> at_zero(map.features() / map.columns());
    for (Index j = 0; j < map.columns(); ++j) {
      map.at(j, 0, at_zero.data());
      // A wave is bounded, however far 0 is.
      if (slot[j] >= 0 || at_zero.size() > 1 || !(std::abs(at_zero[0]) > kFar)) continue;
      slot[j] = std::ssize(positions_);
      positions_.push_back(j);
    }
    const Index width = std::ssize(positions_);
    if (width == given) return;

    dense_.resize(n * width);
    starts_.push_back(0);
    for (Index i = 0; i < n; ++i) {
      for (Index j = 0; j < given; ++j) dense_[i * width + j] = at(x.dense, i, j);
      for (Index entry = x.starts[i]; entry < x.starts[i + 1]; ++entry) {
        if (const Index to = slot[x.columns[entry]]; to >= 0) {
          dense_[i * width + to] = x.values[entry];
        } else {
          columns_.push_back(x.columns[entry]);
          values_.push_back(x.values[entry]);
        }
      }
      starts_.push_back(std::ssize(values_));
    }
    rows = {{dense_.data(), n, width, width, 1},
            positions_.data(),
            starts_.data(),
            columns_.data(),
            values_.data()};
  }

  SparseRows<T> rows;

 private:
  std::vector<std::int64_t> positions_, starts_;
  std::vector<std::int32_t> columns_;
  std::vector<T> dense_, values_;
};

template <class T>
class Split {
 public:
  Split(const SparseRows<T>& x, const FeatureMap<T>& map)
      : x_(x),
        n_(x.dense.rows),
        count_(map.features() / map.columns()),
        size_(1 + map.features()),
        width_(1 + x.dense.columns * count_),
        dense_map_(map.select(x.positions, x.dense.columns)),
        at_zero_(size_),
        slots_(1, 0),
        dense_(n_ * width_),
        index_(first(n_)),
        delta_(first(n_)) {
    for (Index j = 0; j < map.columns(); ++j) map.at(j, 0, &at_zero_[1 + j * count_]);
    for (Index j = 0; j < x.dense.columns; ++j) {
      for (Index m = 0; m < count_; ++m) slots_.push_back(1 + x.positions[j] * count_ + m);
    }
    for (Index slot : slots_) at_zero_[slot] = 0;
    for (Index i = 0; i < n_; ++i) dense_[i * width_] = 1;
    if (width_ > 1)
      write_features<T>(x.dense, dense_map_, {dense_.data() + 1, n_, width_ - 1, width_, 1});

    // A level is always 1, so remembering each column's last value saves nearly all the work.
    std::vector<T> last(map.columns());
    std::vector<double> features = at_zero_;
    for (Index entry = 0; entry < x.starts[n_]; ++entry) {
      const Index j = x.columns[entry], slot = 1 + j * count_;
      if (x.values[entry] != last[j]) map.at(j, last[j] = x.values[entry], &features[slot]);
      for (Index m = 0; m < count_; ++m) {
        index_[entry * count_ + m] = slot + m;
        delta_[entry * count_ + m] = features[slot + m] - at_zero_[slot + m];
      }
    }
  }

  void scores(const double* form, T* out) const {
    std::vector<double> pull(size_), cross(size_ * width_), own(width_ * width_);
    for (Index a = 0; a < size_; ++a) {
      pull[a] = dot(form + a * size_, at_zero_.data(), size_);
      for (Index t = 0; t < width_; ++t) cross[a * width_ + t] = form[a * size_ + slots_[t]];
      cross[a * width_] += pull[a];
    }
    for (Index t = 0; t < width_; ++t) {
      std::copy_n(&cross[slots_[t] * width_], width_, &own[t * width_]);
      own[t] = own[t * width_];
    }
    own[0] += pull[0] + dot(pull.data(), at_zero_.data(), size_);
    row_scores(x_.dense, dense_map_, own.data(), out);

    constexpr Index kTaskRows = 2048;
    const Index tasks = ceil_div(n_, kTaskRows);
    parallel_for(tasks, worker_count(tasks, cost()), [&](Index task, int) {
      for (Index i = task * kTaskRows; i < std::min(n_, (task + 1) * kTaskRows); ++i) {
        double score = 0;
        for (Index e = first(i); e < first(i + 1); ++e) {
          const double* row = form + index_[e] * size_;
          double sum = row[index_[e]] * delta_[e] / 2;
          for (Index t = 0; t < width_; ++t)
            sum += cross[index_[e] * width_ + t] * dense_[i * width_ + t];
          for (Index f = first(i); f < e; ++f) sum += row[index_[f]] * delta_[f];
          score += 2 * delta_[e] * sum;
        }
        out[i] += static_cast<T>(score);
      }
    });
  }

  void moments(const T* weights, double* out) const {
    std::vector<double> cross(size_ * width_), own(width_ * width_);
    weighted_moments(x_.dense, weights, dense_map_, own.data());
    own[0] = weights ? sum_of(n_, [&](Index i) { return weights[i]; }) : n_;
    std::fill_n(out, size_ * size_, 0.0);
    // A feature's sums belong to one worker, which adds the rows in order.
    const int workers = worker_count(size_, cost());
    parallel_for(workers, workers, [&](Index task, int) {
      for (Index i = 0; i < n_; ++i) {
        for (Index e = first(i); e < first(i + 1); ++e) {
          if (workers > 1 && index_[e] / 8 % workers != task) continue;
          const double mass = (weights ? weights[i] : 1) * delta_[e];
          double *row = out + index_[e] * size_, *sums = &cross[index_[e] * width_];
          for (Index t = 0; t < width_; ++t) sums[t] += mass * dense_[i * width_ + t];
          for (Index f = first(i); f < first(i + 1); ++f) row[index_[f]] += mass * delta_[f];
        }
      }
    });
    for (Index t = 0; t < width_; ++t)
      std::copy_n(&own[t * width_], width_, &cross[slots_[t] * width_]);
    for (Index a = 0; a < size_; ++a) {
      for (Index t = 0; t < width_; ++t)
        out[a * size_ + slots_[t]] = out[slots_[t] * size_ + a] = cross[a * width_ + t];
    }
    add_values_at_zero(out);
  }

 private:
  Index first(Index row) const { return x_.starts[row] * count_; }
  double cost() const { return 16.0 * first(n_) * (width_ + 1.0 * first(n_) / n_); }

  // From the moments of v to those of u.
  void add_values_at_zero(double* out) const {
    const std::vector<double>& c = at_zero_;
    const double total = out[0];
    std::vector<double> half(size_);
    for (Index a = 0; a < size_; ++a) half[a] = out[a] + c[a] * total / 2;
    for (Index a = 0; a < size_; ++a) {
      for (Index b = 0; b < size_; ++b) out[a * size_ + b] += c[a] * half[b] + half[a] * c[b];
    }
    // A feature that is 0 in every row with weight must not be left with the rounding.
    for (Index a = 0; a < size_; ++a) {
      if (!(std::abs(out[a * size_ + a]) < 1e-12 * c[a] * c[a] * total)) continue;
      for (Index b = 0; b < size_; ++b) out[a * size_ + b] = out[b * size_ + a] = 0;
    }
  }

  const SparseRows<T>& x_;
  Index n_, count_, size_, width_;  // rows; features of a column; u; v's dense part
  FeatureMap<T> dense_map_;
  std::vector<double> at_zero_;  // c
  std::vector<Index> slots_;     // where v's dense part lies in u
  Buffer<T> dense_;
  Buffer<std::int32_t> index_;
  Buffer<double> delta_;
};

}  // namespace

template <class T>
void weighted_moments(const SparseRows<T>& x, const T* weights, const FeatureMap<T>& map,
                      double* moments) {
  Split(NearZero(x, map).rows, map).moments(weights, moments);
}

template <class T>
void row_scores(const SparseRows<T>& x, const FeatureMap<T>& map, const double* form, T* scores) {
  Split(NearZero(x, map).rows, map).scores(form, scores);
}

template <class T>
WeightSums dual_pass(const SparseRows<T>& x, const T* base, const FeatureMap<T>& map, Form form,
                     WeightRule rule, double* moments, double* slope_moments) {
  constexpr Index kRun = 256;  // rows that are summed in T
  const NearZero near(x, map);
  const Split split(near.rows, map);
  const Index n = x.dense.rows;
  std::vector<T> scores(round_up(n, kRun)), weights(scores.size()), slopes(scores.size());
  split.scores(form.matrix, scores.data());
  for (Index i = 0; i < n; ++i) weights[i] = base ? base[i] : 1;
  const Link<T> link = rule.link<T>();
  WeightSums totals{};
  for (Index first = 0; first < n; first += kRun) {
    T sums[2] = {};
    tile_ops<T>().weigh_scores(&scores[first], kRun, link, &weights[first], &slopes[first], sums);
    totals.spread += sums[0];
    totals.divergence += sums[1];
  }
  split.moments(weights.data(), moments);
  if (slope_moments) split.moments(slopes.data(), slope_moments);
  return totals;
}

#define STABLEFIT_INSTANTIATE(T)                                                                 \
  template void weighted_moments(const SparseRows<T>&, const T*, const FeatureMap<T>&, double*); \
  template void row_scores(const SparseRows<T>&, const FeatureMap<T>&, const double*, T*);       \
  template WeightSums dual_pass(const SparseRows<T>&, const T*, const FeatureMap<T>&, Form,      \
                                WeightRule, double*, double*);
STABLEFIT_INSTANTIATE(float)
STABLEFIT_INSTANTIATE(double)

}  // namespace stablefit
