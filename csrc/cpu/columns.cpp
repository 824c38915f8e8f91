#include "cpu/columns.hpp"

#include <vector>

#include "cpu/dot.hpp"
#include "cpu/passes.hpp"
#include "cpu/sweep.hpp"

namespace stablefit {
namespace {

constexpr Index kBlockRows = 1024;    // so that a block stays in cache while it is transposed
constexpr double kCostOfAValue = 16;  // in multiply-adds, when it comes from memory

// Calls work(first row, number of rows) for each block.
template <class Work>
void for_each_block(Index rows, Index columns, Work work) {
  constexpr Index kTaskRows = 8 * kBlockRows;
  const Index tasks = ceil_div(rows, kTaskRows);
  parallel_for(tasks, worker_count(tasks, kCostOfAValue * rows * columns), [&](Index task, int) {
    const Index end = std::min(rows, (task + 1) * kTaskRows);
    for (Index first = task * kTaskRows; first < end; first += kBlockRows)
      work(first, std::min(kBlockRows, end - first));
  });
}

}  // namespace

template <class T>
void map_columns(Matrix<const T> x, const Affine<double>* maps, Matrix<double> out) {
  for_each_block(x.rows, x.columns, [&](Index first, Index rows) {
    for (Index j = 0; j < x.columns; ++j) {
      const auto [shift, scale, offset] = maps[j];
      const T* from = &at(x, first, j);
      double* to = &at(out, first, j);
      for (Index i = 0; i < rows; ++i) to[i] = (from[i * x.row_stride] - shift) * scale + offset;
    }
  });
}

template void map_columns(Matrix<const float>, const Affine<double>*, Matrix<double>);
template void map_columns(Matrix<const double>, const Affine<double>*, Matrix<double>);

void combine_columns(Matrix<const double> x, const double* matrix, Matrix<double> out) {
  const Index area = (1 + x.columns) * out.columns;
  const Index used = area - std::count(matrix, matrix + area, 0.0);
  for_each_block(x.rows, used, [&](Index first, Index rows) {
    for (Index k = 0; k < out.columns; ++k) {
      double* to = &at(out, first, k);
      std::fill_n(to, rows, matrix[k]);
      for (Index j = 0; j < x.columns; ++j) {
        const double coefficient = matrix[(1 + j) * out.columns + k];
        if (coefficient == 0) continue;
        const double* from = &at(x, first, j);
        for (Index i = 0; i < rows; ++i) to[i] += coefficient * from[i * x.row_stride];
      }
    }
  });
}

void product_moments(Matrix<const double> left, Matrix<const double> right, const double* weights,
                     double* moments) {
  constexpr Index kTaskRows = 2048;
  const Index count = left.columns * right.columns, area = (1 + count) * (1 + count);
  const Index tasks = ceil_div(left.rows, kTaskRows), room = count * kTaskRows + area;
  const int workers = worker_count(tasks, 0.5 * left.rows * count * (count + 64));
  const Buffer<double> memory(workers * room);
  const auto identity = FeatureMap<double>::identity(count);
  const auto run = [&](Index task, int worker) {
    const Index first = task * kTaskRows, rows = std::min(kTaskRows, left.rows - first);
    double* const sums = &memory[worker * room];
    double* const products = sums + area;
    for (Index k = 0; k < count; ++k) {
      const double* a = &at(left, first, k / right.columns);
      const double* b = &at(right, first, k % right.columns);
      for (Index i = 0; i < rows; ++i)
        products[k * rows + i] = a[i * left.row_stride] * b[i * right.row_stride];
    }
    const Matrix<const double> block{products, rows, count, 1, rows};
    weighted_moments(block, weights ? weights + first : nullptr, identity, sums);
  };
  std::fill_n(moments, area, 0.0);
  parallel_for(tasks, workers, run, [&](int worker) {
    for (Index i = 0; i < area; ++i) moments[i] += memory[worker * room + i];
  });
}

void squared_products(Matrix<const double> x, const double* weights, Matrix<const double> left,
                      Matrix<const double> right, double* sums) {
  const TileOps<double>& ops = tile_ops<double>();
  const auto visit = [&](const Step<double>& step) {
    const auto column = [&](Index k) { return columns_of(step.scratch, k, 1).data; };
    const double* ones = step.tile.data;
    ops.weighted_product(step.tile, left.data, ones, columns_of(step.scratch, 0, left.rows));
    ops.weighted_product(step.tile, right.data, ones,
                         columns_of(step.scratch, left.rows, right.rows));
    for (Index k = 0; k < right.rows; ++k) {
      double* const factor = column(left.rows + k);
      for (Index i = 0; i < step.rows; ++i) factor[i] *= factor[i] * step.weights[i];
      for (Index j = 0; j < left.rows; ++j)
        step.sums[j * right.rows + k] +=
            ops.sum_of_products(column(j), column(j), factor, step.rows);
    }
  };
  const auto totals = sweep(ops, x, weights, FeatureMap<double>::identity(x.columns),
                            {left.rows + right.rows, left.rows * right.rows}, visit);
  std::copy_n(totals.data(), left.rows * right.rows, sums);
}

}  // namespace stablefit
