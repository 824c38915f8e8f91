// One threaded walk over the rows, tile by tile.
//
// A task is a fixed run of tiles. It sums in the input's precision, and tasks are added to float64
// totals in order. Neither depends on the number of threads, so results do not either.
#pragma once

#include <algorithm>
#include <utility>

#include "core/buffer.hpp"
#include "core/dispatch.hpp"
#include "core/parallel.hpp"
#include "cpu/feature_map.hpp"

namespace stablefit {

// What a kernel sees of one tile.
template <class T>
struct Step {
  Index first_row;
  Index rows;    // without padding
  Tile<T> tile;  // a column of ones, then the features
  T* weights;    // the rows' weights, 0 in the padding; may be overwritten
  Tile<T> scratch;
  T* sums;  // the task's running sums
  Lookahead ahead;
};

template <class T>
Lookahead lookahead(Matrix<const T> x) {
  constexpr Index kSize = sizeof(T);
  const char* start = reinterpret_cast<const char*>(x.data);
  const auto lines = [](Index elements) { return ceil_div(elements * kSize, 64); };
  if (x.row_stride == 1) return {start, x.columns, lines(x.rows), x.column_stride * kSize};
  if (x.column_stride != 1) return {};
  if (x.row_stride == x.columns) return {start, 1, lines(x.rows * x.columns), 0};
  return {start, x.rows, lines(x.columns), x.row_stride * kSize};
}

struct SweepSizes {
  Index scratch_columns = 0;
  Index sums = 0;
};

// Calls visit(step) for each tile, and returns the totals of step.sums. Null weights mean ones.
template <class T, class Visit>
Buffer<double> sweep(const TileOps<T>& ops, SideBySide<const T> both, const T* weights,
                     const FeatureMap<T>& map, SweepSizes sizes, Visit visit) {
  const Matrix<const T> x = both.right;
  constexpr Index kStrip = kStripBytes / sizeof(T), kLine = 64 / sizeof(T);
  const Index columns = 1 + map.features();
  const Index tile_rows = std::min(8 * kStrip, round_up(x.rows, kStrip));
  const Index task_rows = tile_rows * std::clamp<Index>(512 / columns, 2, 16);
  const Index stride = tile_rows + kLine;  // an odd number of lines: columns use all cache sets
  const Index tasks = ceil_div(x.rows, task_rows);
  const int workers = worker_count(tasks, 0.5 * x.rows * columns * (columns + 32));

  const Index sums_offset = (columns + 1 + sizes.scratch_columns) * stride;
  const Index worker_size = sums_offset + round_up(sizes.sums + kSumsSlack, kLine);
  const Buffer<T> memory(workers * worker_size);
  Buffer<double> totals(sizes.sums);
  bool first_task = true;

  const auto run = [&](Index task, int worker) {
    T* const ones = memory.data() + worker * worker_size;
    T* const tile_weights = ones + columns * stride;
    T* const sums = ones + sums_offset;
    std::fill_n(ones, tile_rows, T{1});
    std::fill_n(sums, sizes.sums + kSumsSlack, T{0});
    const Index end = std::min(x.rows, (task + 1) * task_rows);
    for (Index first = task * task_rows; first < end; first += tile_rows) {
      const Index rows = std::min(tile_rows, end - first), padded = round_up(rows, kStrip);
      // After a task's last tile, this worker will most likely take the task `workers` further on.
      const Index next = first + rows < end ? first + rows : (task + workers) * task_rows;
      map.fill(ops, slice(both, first, rows), {ones + stride, padded, columns - 1, stride});
      std::copy_n(weights ? weights + first : ones, rows, tile_weights);
      std::fill(tile_weights + rows, tile_weights + padded, T{0});
      visit(Step<T>{.first_row = first,
                    .rows = rows,
                    .tile = {ones, padded, columns, stride},
                    .weights = tile_weights,
                    .scratch = {tile_weights + stride, padded, sizes.scratch_columns, stride},
                    .sums = sums,
                    .ahead = lookahead(slice(x, next, tile_rows))});
    }
  };
  const auto merge = [&](int worker) {
    const T* sums = memory.data() + worker * worker_size + sums_offset;
    if (std::exchange(first_task, false)) return void(std::copy_n(sums, sizes.sums, totals.data()));
    for (Index i = 0; i < sizes.sums; ++i) totals[i] += sums[i];
  };
  parallel_for(tasks, workers, run, sizes.sums ? std::function<void(int)>(merge) : nullptr);
  return totals;
}

template <class T, class Visit>
Buffer<double> sweep(const TileOps<T>& ops, Matrix<const T> x, const T* weights,
                     const FeatureMap<T>& map, SweepSizes sizes, Visit visit) {
  return sweep(ops, SideBySide<const T>{{}, x}, weights, map, sizes, visit);
}

}  // namespace stablefit
