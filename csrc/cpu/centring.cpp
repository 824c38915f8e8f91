#include "cpu/centring.hpp"

#include <algorithm>

#include "core/dispatch.hpp"
#include "core/parallel.hpp"
#include "cpu/dot.hpp"
#include "cpu/product.hpp"

namespace stablefit {
namespace {

// The largest scaled value. A sum of 2³⁰ products of three such values is finite in float32, and
// the room below keeps columns that are 10²⁴ times smaller.
constexpr double kLargest = 1 << 30;

// Calls visit(first row, first column, block) on row-major blocks of x. Each column belongs to one
// worker, which takes its rows in order.
template <class T, class Visit>
void for_each_block(Matrix<const T> x, Visit visit) {
  constexpr Index kRows = 256, kLeastColumns = 64;
  const bool copies = x.column_stride != 1;
  const int workers = worker_count(x.columns / kLeastColumns, 16.0 * x.rows * x.columns);
  const Index width =
      std::min<Index>(copies ? 256 : 2048, round_up(ceil_div(x.columns, workers), kLeastColumns));
  const std::vector<Affine<T>> identity(copies ? kRows : 0, {0, 1, 0});
  parallel_for(ceil_div(x.columns, width), workers, [&](Index task, int) {
    const Workspace<T> copy(std::ssize(identity), std::min(width, x.columns));
    for (Index first = 0; first < x.rows; first += kRows) {
      Matrix<const T> block = column_slice(slice(x, first, kRows), task * width, width);
      if (copies) {
        const Matrix<T> to = copy.out();
        tile_ops<T>().pack(transposed(block), identity.data(),
                           {to.data, block.columns, block.rows, to.row_stride});
        block = {to.data, block.rows, block.columns, to.row_stride, 1};
      }
      visit(first, task * width, block);
    }
  });
}

}  // namespace

template <class T>
std::vector<T> shares_of(const T* weights, Index count) {
  const double total = sum_of(count, [&](Index i) { return weights[i]; });
  std::vector<T> shares(count);
  for (Index i = 0; i < count; ++i) shares[i] = static_cast<T>(weights[i] / total);
  return shares;
}

template <class T>
Centring<T>::Centring(Matrix<const T> x, const T* shares, bool keeps_all_rows)
    : x_(x),
      shares_(shares),
      keeps_all_rows_(keeps_all_rows),
      origin_(x.columns),
      mean_(x.columns),
      reach_(x.columns),
      scales_(x.columns, 1) {
  const TileOps<T>& ops = tile_ops<T>();
  const Index heaviest = std::max_element(shares, shares + x.rows) - shares;
  for (Index j = 0; j < x.columns; ++j) origin_[j] = at(x, heaviest, j);
  std::vector<double> totals(x.columns);
  for_each_block(x, [&](Index first, Index j, Matrix<const T> block) {
    std::fill_n(&mean_[j], block.columns, T{0});
    for (Index i = 0; i < block.rows; ++i) {
      ops.add_deviations(&at(block, i, 0), &origin_[j], shares[first + i], row_factor(first + i),
                         block.columns, &mean_[j], &reach_[j]);
    }
    for (Index k = j; k < j + block.columns; ++k) mean_[k] = static_cast<T>(totals[k] += mean_[k]);
  });
}

template <class T>
void Centring<T>::scale_each_column() {
  for (Index j = 0; j < x_.columns; ++j) scales_[j] = scale_for<T>(reach_[j] / kLargest);
}

template <class T>
void Centring<T>::scale_all_columns_alike() {
  T ends[2];
  tile_ops<T>().extremes(reach_.data(), x_.columns, ends);
  std::ranges::fill(scales_, scale_for<T>(ends[1] / kLargest));
}

template <class T>
void Centring<T>::write(Index start, Matrix<T> out, T* variances) const {
  const TileOps<T>& ops = tile_ops<T>();
  for_each_block(slice(x_, start, out.rows), [&](Index first, Index j, Matrix<const T> block) {
    for (Index i = 0; i < block.rows; ++i) {
      const Index row = start + first + i;
      T* centred = &at(out, first + i, j);
      ops.centre_row(&at(block, i, 0), &origin_[j], &mean_[j], row_factor(row), &scales_[j],
                     block.columns, centred);
      if (variances) ops.add_products(shares_[row], centred, centred, block.columns, variances + j);
    }
  });
}

template std::vector<float> shares_of(const float*, Index);
template std::vector<double> shares_of(const double*, Index);
template class Centring<float>;
template class Centring<double>;

}  // namespace stablefit
