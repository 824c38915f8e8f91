// With d = x - μ and G = P ∘ C, everything follows from the vectors Gdᵢ and the forms dᵢᵀGdᵢ.
//
// The column form makes G itself. The row form makes K = ddᵀ, and uses Cdᵢ = Σₗ Kᵢₗ πₗ dₗ. What the
// loss leaves out, the diagonal and the groups' own blocks, lies in a narrow band of C, which is
// computed diagonal by diagonal and subtracted.
//
// Columns that do not suit that subtraction are set aside, in blocks of whole groups. Within a
// block the column form is small. Between two blocks no pair is left out, so the row form needs no
// subtraction there. Groups that are large or scattered are set aside from the start, and the 2n
// groups of the largest variance are if the subtraction turns out to cancel. C has a rank under n,
// so the loss is then at least as large as all that is subtracted.
#include "cpu/wide.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <span>
#include <utility>

#include "core/dispatch.hpp"
#include "core/parallel.hpp"
#include "core/subnormals.hpp"
#include "cpu/centring.hpp"
#include "cpu/dot.hpp"
#include "cpu/product.hpp"

namespace stablefit {
namespace {

constexpr Index kWidestBand = 16;

// Calls visit(row) for `rows` rows of `length` values.
template <class Visit>
void for_each_row(Index rows, Index length, Visit visit) {
  parallel_for(rows, worker_count(rows, 16.0 * rows * length), [&](Index i, int) { visit(i); });
}

// The columns, in an order that keeps each group together.
class Groups {
 public:
  Groups(const std::int64_t* labels, Index p) : columns_(p), starts_(p + 1) {
    std::iota(columns_.begin(), columns_.end(), 0);
    std::iota(starts_.begin(), starts_.end(), 0);
    if (!labels) return;
    std::ranges::stable_sort(columns_, {}, [&](Index j) { return labels[j]; });
    std::erase_if(starts_, [&](Index at) {
      return 0 < at && at < p && labels[columns_[at]] == labels[columns_[at - 1]];
    });
  }
  Index count() const { return std::ssize(starts_) - 1; }
  std::span<const Index> operator[](Index group) const {
    return {columns_.data() + starts_[group], columns_.data() + starts_[group + 1]};
  }
  Index spread(Index group) const { return (*this)[group].back() - (*this)[group].front(); }

 private:
  std::vector<Index> columns_, starts_;
};

// Writes the rows Gdᵢ, and returns the loss. Null labels make each column a group.
template <class T>
double column_form(Matrix<const T> d, const T* shares, const std::int64_t* labels, Matrix<T> out) {
  const TileOps<T>& ops = tile_ops<T>();
  const Index p = d.columns;
  const Workspace<T> g(p, p);
  gram(transposed(d), shares, g.out());
  const std::vector<T> ones(p, 1);
  std::vector<double> squares(p);
  for_each_row(p, p, [&](Index j) {
    T* row = g.row(j);
    row[j] *= 0;  // a product, so that NaN reaches the loss
    for (Index k = 0; labels && k < p; ++k) row[k] *= labels[j] != labels[k];
    squares[j] = ops.sum_of_products(ones.data(), row, row, p);
  });
  multiply<T>({d, g.in()}, out);
  return std::accumulate(squares.begin(), squares.end(), 0.0);
}

// Columns that are set aside: one group of any size, or a few small ones.
template <class T>
struct Block {
  // Moves them out of `d`, and leaves zeros there.
  Block(std::vector<Index> chosen, Matrix<T> d, const T* shares, const std::int64_t* labels)
      : columns(std::move(chosen)),
        values(d.rows, size()),
        pull(d.rows, size()),
        own_gram(d.rows, d.rows),
        others_gram(d.rows, d.rows) {
    for (Index i = 0; i < d.rows; ++i) {
      for (Index j = 0; j < size(); ++j) values.row(i)[j] = std::exchange(at(d, i, columns[j]), 0);
    }
    gram<T>(values.in(), nullptr, own_gram.out());
    std::vector<std::int64_t> own_labels;
    for (Index j : columns) own_labels.push_back(labels ? labels[j] : j);
    if (own_labels.front() != own_labels.back()) {
      column_form(values.in(), shares, own_labels.data(), pull.out());
    } else {
      for (Index i = 0; i < d.rows; ++i) std::fill_n(pull.row(i), size(), T{0});
    }
  }
  Index size() const { return std::ssize(columns); }

  std::vector<Index> columns;
  Workspace<T> values;
  Workspace<T> pull;  // the block's part of Gdᵢ, at first from its own columns alone
  Workspace<T> own_gram, others_gram;
};

template <class T>
class RowForm {
 public:
  RowForm(Matrix<T> d, std::vector<T> variances, const T* shares, const std::int64_t* labels,
          const Groups& groups)
      : wholes_(d.rows),
        d_(d),
        variances_(std::move(variances)),
        shares_(shares),
        labels_(labels),
        groups_(groups),
        gram_(d.rows, d.rows) {
    std::vector<Index> scattered;
    for (Index group = 0; group < groups.count(); ++group)
      (groups.spread(group) > kWidestBand ? scattered : in_band_).push_back(group);
    set_aside(scattered);
    const double tolerated = sizeof(T) == 4 ? 30 : 1e4;
    if (const double subtracted = evaluate(); subtracted > tolerated * loss) {
      set_aside(take_heaviest(2 * d.rows));
      evaluate();
    }
  }

  // Writes the rows Gdᵢ, each times its factor.
  void write_pull(const double* factors, Matrix<T> out) {
    const auto finish = [&](Matrix<T> part, Index top, Index left) {
      for (Index i = 0; i < part.rows; ++i) {
        subtract_band(top + i, left, left + part.columns, &at(out, top + i, 0));
        ops_.scale_row(factors[top + i], part.columns, &at(part, i, 0));
      }
    };
    multiply<T>({gram_.in(), read_only(d_), shares_}, out, finish);
    for (const Block<T>& block : blocks_) {
      multiply_add<T>({block.others_gram.in(), block.values.in(), shares_}, block.pull.out());
      for (Index i = 0; i < d_.rows; ++i) {
        for (Index j = 0; j < block.size(); ++j)
          at(out, i, block.columns[j]) = static_cast<T>(block.pull.row(i)[j] * factors[i]);
      }
    }
  }

  std::vector<double> forms() const {
    const Index p = d_.columns;
    std::vector<double> out = wholes_;
    for_each_row(d_.rows, p * std::ssize(band_), [&](Index i) {
      const T* row = &at(d_, i, 0);
      for (Index o = 0; o < std::ssize(band_); ++o)
        out[i] -= (o ? 2 : 1) * ops_.sum_of_products(band_[o].data(), row, row + o, p - o);
    });
    return out;
  }

  double loss = 0;

 private:
  void set_aside(const std::vector<Index>& chosen) {
    const Index widest = std::max<Index>(d_.rows, 64);
    std::vector<Index> columns;
    const auto close_block = [&] {
      if (!columns.empty()) blocks_.emplace_back(std::exchange(columns, {}), d_, shares_, labels_);
    };
    for (Index group : chosen) {
      if (std::ssize(columns) + std::ssize(groups_[group]) > widest) close_block();
      for (Index j : groups_[group]) {
        columns.push_back(j);
        variances_[j] = 0;
      }
    }
    close_block();
  }

  std::vector<Index> take_heaviest(Index count) {
    std::vector<double> variance(groups_.count());
    for (Index group : in_band_) {
      for (Index j : groups_[group]) variance[group] += variances_[j];
    }
    std::vector<Index> heaviest(std::min(count, std::ssize(in_band_)));
    const auto of = [&](Index group) { return variance[group]; };
    std::ranges::partial_sort_copy(in_band_, heaviest, std::greater{}, of, of);
    return heaviest;
  }

  // Diagonal o holds C[j, j + o] where the loss leaves that pair out, and 0 elsewhere.
  void make_band() {
    const Index p = d_.columns;
    Index width = 0;
    for (Index group : in_band_) width = std::max(width, groups_.spread(group));
    band_.assign(1 + width, variances_);
    for_each_row(width, d_.rows * p, [&](Index task) {
      const Index o = 1 + task;
      std::ranges::fill(band_[o], T{0});
      for (Index i = 0; i < d_.rows; ++i)
        ops_.add_products(shares_[i], &at(d_, i, 0), &at(d_, i, o), p - o, band_[o].data());
      for (Index j = 0; j + o < p; ++j) band_[o][j] *= labels_[j] == labels_[j + o];
    });
  }

  // out -= (the band as a symmetric matrix) · dᵢ, in the columns from `first` up to `end`.
  void subtract_band(Index i, Index first, Index end, T* out) const {
    const T* row = &at(d_, i, 0);
    for (Index o = 0; o < std::ssize(band_); ++o) {
      const Index last = std::min(end, d_.columns - o), start = std::max(first, o);
      const T* cov = band_[o].data();
      if (first < last)
        ops_.add_products(-1, cov + first, row + first + o, last - first, out + first);
      if (o > 0 && start < end)
        ops_.add_products(-1, cov + start - o, row + start - o, end - start, out + start);
    }
  }

  // Sets the loss and every Gram matrix. Returns how much was subtracted from the loss.
  double evaluate() {
    const Index n = d_.rows, p = d_.columns;
    make_band();
    gram<T>(read_only(d_), nullptr, gram_.out());
    for_each_row(n, n * (1 + std::ssize(blocks_)), [&](Index i) {
      wholes_[i] = ops_.sum_of_products(shares_, gram_.row(i), gram_.row(i), n);
      add_blocks(i);
    });
    double subtracted = 0;
    for (Index o = 0; o < std::ssize(band_); ++o)
      subtracted += (o ? 2 : 1) * dot(band_[o].data(), band_[o].data(), p);
    loss = dot(shares_, wholes_.data(), n) - subtracted;
    return subtracted;
  }

  // Row i of the blocks' part. The others' Gram matrix is the sum of those before a block and those
  // after it: the total less its own would cancel.
  void add_blocks(Index i) {
    if (blocks_.empty()) return;
    const Index n = d_.rows;
    T* before = gram_.row(i);
    std::vector<T> after(n);
    for (const Block<T>& block : blocks_) {
      const T* own = block.own_gram.row(i);
      wholes_[i] += 2 * ops_.sum_of_products(shares_, before, own, n) +
                    dot(block.values.row(i), block.pull.row(i), block.size());
      std::copy_n(before, n, block.others_gram.row(i));
      for (Index l = 0; l < n; ++l) before[l] += own[l];
    }
    for (auto block = blocks_.rbegin(); block != blocks_.rend(); ++block) {
      T* others = block->others_gram.row(i);
      for (Index l = 0; l < n; ++l) others[l] += after[l];
      for (Index l = 0; l < n; ++l) after[l] += block->own_gram.row(i)[l];
    }
  }

  const TileOps<T>& ops_ = tile_ops<T>();
  std::vector<double> wholes_;  // the forms, before the band is subtracted
  Matrix<T> d_;                 // with zeros for the columns that are set aside
  std::vector<T> variances_;
  const T* shares_;
  const std::int64_t* labels_;
  const Groups& groups_;
  std::vector<Index> in_band_;
  std::vector<std::vector<T>> band_;
  std::vector<Block<T>> blocks_;
  Workspace<T> gram_;  // of all columns
};

// Whether the (n, n) form costs less than the (p, p) one.
bool prefers_rows(Index n, Index p, const Groups& groups, bool only_in_w) {
  for (Index group = 0; group < groups.count(); ++group) {
    if (groups.spread(group) > kWidestBand) return p >= 2 * n;  // blocks double the cost
  }
  // The sweep takes np² flops for the loss and as many for ∂L/∂w, and this form n²p for both.
  return p >= (only_in_w ? 0.75 : 1.1) * n;
}

}  // namespace

template <class T>
std::optional<double> wide_decorrelation(Matrix<const T> x, const T* weights, Pairs pairs,
                                         T* grad_w, T* grad_x) {
  const Index n = x.rows, p = x.columns;
  if (pairs.weights || p < 64 || n > 32 * p) return {};
  const Groups groups(pairs.groups, p);
  const bool by_rows = prefers_rows(n, p, groups, grad_w && !grad_x);
  if (!by_rows && !(grad_x && p >= 200)) return {};

  const std::vector<T> shares = shares_of(weights, n);
  const FlushSubnormals flush;
  Centring<T> centring(x, shares.data(), grad_w != nullptr);
  centring.scale_all_columns_alike();
  const Workspace<T> d(n, p);
  std::vector<T> variances(p);
  centring.write(0, d.out(), variances.data());

  const double unit = centring.unit(0), square = unit * unit;
  std::vector<double> factors(n), forms(n);
  for (Index i = 0; i < n; ++i) factors[i] = 4 * shares[i] * square * unit;
  const Matrix<T> in_x{grad_x, n, p, p, 1};
  double loss = 0;
  if (by_rows) {
    RowForm<T> form(d.out(), std::move(variances), shares.data(), pairs.groups, groups);
    if (grad_x) form.write_pull(factors.data(), in_x);
    loss = form.loss < 0 ? 0 : form.loss;
    if (grad_w) forms = form.forms();
  } else {
    loss = column_form(d.in(), shares.data(), pairs.groups, in_x);
    for_each_row(n, p, [&](Index i) {
      if (grad_w) forms[i] = dot(d.row(i), &at(in_x, i, 0), p);
      tile_ops<T>().scale_row(factors[i], p, &at(in_x, i, 0));
    });
  }
  const double total = std::accumulate(weights, weights + n, 0.0);
  for (Index i = 0; grad_w && i < n; ++i)
    grad_w[i] = static_cast<T>(2 * (forms[i] - loss) / total * square * square);
  return loss * square * square;
}

#define STABLEFIT_INSTANTIATE(T) \
  template std::optional<double> wide_decorrelation(Matrix<const T>, const T*, Pairs, T*, T*);
STABLEFIT_INSTANTIATE(float)
STABLEFIT_INSTANTIATE(double)

}  // namespace stablefit
