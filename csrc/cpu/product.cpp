// A task is a rectangle of the result. For each step of the sum it packs a block of the right
// factor that fits in L2, and passes all its rows of the left factor over that block.
#include "cpu/product.hpp"

#include <algorithm>
#include <vector>

#include "core/dispatch.hpp"
#include "core/parallel.hpp"

namespace stablefit {
namespace {

constexpr Index kStep = 256;         // terms of the sum
constexpr Index kBlockBytes = 2048;  // in a row of a packed block
constexpr Index kTaskRows = 2304;
constexpr Index kEpilogueRows = 6;

struct Mode {
  bool add = false;
  bool lower_triangle = false;
};

// What one worker packs into.
template <class T>
struct Scratch {
  Scratch(Index left_rows, Index depth, Index columns)
      : left(left_rows, depth),
        right(depth * columns),
        maps(depth, {0, 1, 0}),
        identity(left_rows, {0, 1, 0}) {}
  Workspace<T> left;
  Buffer<T> right;
  std::vector<Affine<T>> maps, identity;
};

template <class T>
void run(Product<T> product, Mode mode, Matrix<T> out, const Epilogue<T>& epilogue) {
  constexpr Index kStrip = kStripBytes / sizeof(T), kBlock = kBlockBytes / sizeof(T);
  const TileOps<T>& ops = tile_ops<T>();
  const Index depth = product.left.columns;
  const double cost = (mode.lower_triangle ? 0.5 : 1) * out.rows * out.columns * (depth + 32);
  const int workers = worker_count(ceil_div(std::max(out.rows, out.columns), kStrip), cost / 4);

  // The longer side is shared out. A triangle's tasks are uneven, so it gets more of them.
  const Index shares = workers > 1 && mode.lower_triangle ? 2 * workers : workers;
  const bool by_rows = out.rows >= out.columns;
  const Index row_shares = round_up(ceil_div(out.rows, kTaskRows), by_rows ? shares : 1);
  const Index task_rows = round_up(ceil_div(out.rows, row_shares), kMaxPanel);
  const Index task_columns = round_up(ceil_div(out.columns, by_rows ? 1 : shares), kStrip);
  const Index across = ceil_div(out.columns, task_columns);
  const Index tasks = ceil_div(out.rows, task_rows) * across;

  // Rows that are a multiple of 2 KB apart compete for the same sets of the cache.
  const bool collides = product.left.row_stride % kBlock == 0 && task_columns > kBlock;
  const bool packs_left = product.left.column_stride != 1 || collides;
  std::vector<Scratch<T>> scratches;
  for (int worker = 0; worker < workers; ++worker) {
    scratches.emplace_back(packs_left ? task_rows : 0, std::min(depth, kStep),
                           std::min(task_columns, kBlock));
  }

  parallel_for(tasks, workers, [&](Index turn, int worker) {
    Scratch<T>& scratch = scratches[worker];
    const Index task = tasks - 1 - turn;  // a triangle's longest rows first
    const Index top = task / across * task_rows, start = task % across * task_columns;
    const Index bottom = std::min(out.rows, top + task_rows);
    const Index end = std::min(mode.lower_triangle ? bottom : out.columns, start + task_columns);
    for (Index k = 0; k < depth; k += kStep) {
      Matrix<const T> left = column_slice(slice(product.left, top, task_rows), k, kStep);
      if (packs_left) {
        const Matrix<T> room = scratch.left.out();
        ops.pack(transposed(left), scratch.identity.data(),
                 {room.data, left.columns, left.rows, room.row_stride});
        left = {room.data, left.rows, left.columns, room.row_stride, 1};
      }
      for (Index i = 0; product.weights && i < left.columns; ++i)
        scratch.maps[i].scale = product.weights[k + i];

      const bool finishes = epilogue && k + kStep >= depth;
      const Index run_rows = finishes ? kEpilogueRows : task_rows;
      for (Index j = start; j < end; j += kBlock) {
        const Index width = std::min(kBlock, end - j);
        ops.pack_strips(column_slice(slice(product.right, k, kStep), j, width), scratch.maps.data(),
                        scratch.right.data());
        for (Index i = mode.lower_triangle ? std::max(top, j) : top; i < bottom; i += run_rows) {
          const Index rows = std::min(run_rows, bottom - i);
          const Matrix<T> block = column_slice(slice(out, i, rows), j, width);
          ops.multiply_strips(slice(left, i - top, rows), scratch.right.data(), mode.add || k > 0,
                              mode.lower_triangle ? i - j : width, block);
          if (finishes) epilogue(block, i, j);
        }
      }
    }
  });
}

template <class T>
void copy_lower_triangle_up(Matrix<T> x) {
  constexpr Index kSide = 32;
  const TileOps<T>& ops = tile_ops<T>();
  const std::vector<Affine<T>> identity(kSide, {0, 1, 0});
  const Index bands = ceil_div(x.rows, kSide);
  parallel_for(bands, worker_count(bands, 4.0 * x.rows * x.rows), [&](Index band, int) {
    const Index first = band * kSide, end = std::min(x.rows, first + kSide);
    for (Index j = first; j < end; ++j) {
      for (Index k = j + 1; k < end; ++k) at(x, j, k) = at(x, k, j);
    }
    if (end == x.rows) return;
    const Matrix<const T> below = column_slice(slice(read_only(x), end, x.rows), first, kSide);
    ops.pack(below, identity.data(), {&at(x, first, end), below.rows, kSide, x.row_stride});
  });
}

}  // namespace

template <class T>
Epilogue<T> add_and_scale(std::vector<Term<T>> terms, const T* scales) {
  if (terms.empty() && !scales) return {};
  return [=, &ops = tile_ops<T>()](Matrix<T> block, Index top, Index left) {
    for (Index i = 0; i < block.rows; ++i) {
      T* row = &at(block, i, 0);
      for (const auto& [values, factors] : terms) {
        ops.add_products(1, &at(values, top + i, left), factors + left, block.columns, row);
        const T* next = &at(values, std::min(top + i + block.rows, values.rows - 1), left);
        for (Index j = 0; j < block.columns; j += 64 / sizeof(T))
          __builtin_prefetch(next + j, 0, 2);
      }
      if (scales) ops.scale_each(scales + left, block.columns, row);
    }
  };
}

template <class T>
void multiply(Product<T> product, Matrix<T> out, const Epilogue<T>& epilogue) {
  run(product, {}, out, epilogue);
}

template <class T>
void multiply_add(Product<T> product, Matrix<T> out) {
  run<T>(product, {.add = true}, out, {});
}

template <class T>
void gram(Matrix<const T> x, const T* weights, Matrix<T> out) {
  run<T>({x, transposed(x), weights}, {.lower_triangle = true}, out, {});
  copy_lower_triangle_up(out);
}

template <class T>
void column_dots(Matrix<const T> left, Matrix<const T> right, T* out) {
  constexpr Index kWidth = 1024;
  const TileOps<T>& ops = tile_ops<T>();
  const Index tasks = ceil_div(left.columns, kWidth);
  parallel_for(tasks, worker_count(tasks, 16.0 * left.rows * left.columns), [&](Index task, int) {
    const Index j = task * kWidth, width = std::min(kWidth, left.columns - j);
    std::vector<double> totals(width);
    for (Index first = 0; first < left.rows; first += kStep) {
      std::fill_n(out + j, width, T{0});
      for (Index i = first; i < std::min(left.rows, first + kStep); ++i)
        ops.add_products(1, &at(left, i, j), &at(right, i, j), width, out + j);
      for (Index k = 0; k < width; ++k) out[j + k] = static_cast<T>(totals[k] += out[j + k]);
    }
  });
}

#define STABLEFIT_INSTANTIATE(T)                                      \
  template void multiply(Product<T>, Matrix<T>, const Epilogue<T>&);  \
  template Epilogue<T> add_and_scale(std::vector<Term<T>>, const T*); \
  template void multiply_add(Product<T>, Matrix<T>);                  \
  template void column_dots(Matrix<const T>, Matrix<const T>, T*);    \
  template void gram(Matrix<const T>, const T*, Matrix<T>);
STABLEFIT_INSTANTIATE(float)
STABLEFIT_INSTANTIATE(double)

}  // namespace stablefit
