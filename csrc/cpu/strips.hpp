// xᵀx for a matrix with few rows for its columns, where a sweep would spend its time on the totals.
//
// x is copied once, in strips of columns. Each square of the lower triangle is then summed whole by
// one thread, and written to both triangles in the result's own precision.
#pragma once

#include <algorithm>
#include <vector>

#include "core/buffer.hpp"
#include "core/dispatch.hpp"
#include "core/parallel.hpp"

namespace stablefit {

template <class T>
class Strips {
 public:
  static constexpr Index kSide = kStripBytes / sizeof(T);

  // Calls edit(strip, its first column) on each copy: a row-major (x.rows, kSide) array.
  template <class Edit>
  Strips(Matrix<const T> x, Edit edit)
      : depth_(x.rows),
        size_(x.columns),
        count_(ceil_div(size_, kSide)),
        data_(count_ * kSide * depth_) {
    const std::vector<Affine<T>> identity(depth_, {0, 1, 0});
    const TileOps<T>& ops = tile_ops<T>();
    parallel_for(count_, worker_count(count_, 30.0 * depth_ * size_), [&](Index s, int) {
      ops.pack(transposed(column_slice(x, s * kSide, kSide)), identity.data(),
               {strip(s), kSide, depth_, kSide});
      edit(strip(s), s * kSide);
    });
  }

  // out[j, k] = (xᵀx)[j, k] * units[j] * units[k]. Null units mean ones.
  template <class Out>
  void gram(const double* units, Out* out) const {
    constexpr Index kRun = 128;  // rows of both strips that stay in L1 and L2
    const TileOps<T>& ops = tile_ops<T>();
    const int workers = worker_count(count_, 0.5 * depth_ * size_ * size_);
    parallel_for(count_, workers, [&](Index task, int) {
      const Index top = count_ - 1 - task;  // the longest first
      alignas(64) T sums[kSide * kSide];
      alignas(64) Out block[kSide * kSide];
      const Index rows = std::min(kSide, size_ - top * kSide);
      for (Index side = 0; side <= top; ++side) {
        std::fill_n(sums, kSide * kSide, T{0});
        for (Index k = 0; k < depth_; k += kRun) {
          ops.add_block_product(strip(top) + k * kSide, strip(side) + k * kSide,
                                std::min(kRun, depth_ - k), rows, sums);
        }
        const Index columns = std::min(kSide, size_ - side * kSide);
        for (Index j = 0; j < rows; ++j) {
          Out* row = block + j * kSide;
          if (units) {
            const double unit = units[top * kSide + j], *others = units + side * kSide;
            for (Index k = 0; k < columns; ++k)
              row[k] = static_cast<Out>(sums[j * kSide + k] * (unit * others[k]));
          } else {
            std::copy_n(sums + j * kSide, columns, row);
          }
          std::copy_n(row, columns, out + (top * kSide + j) * size_ + side * kSide);
        }
        if (side == top) continue;
        tile_ops<Out>().unpack({block, kSide, rows, kSide},
                               {out + (side * size_ + top) * kSide, columns, rows, size_, 1});
      }
    });
  }

 private:
  T* strip(Index s) const { return data_.data() + s * kSide * depth_; }

  Index depth_, size_, count_;
  Buffer<T> data_;
};

}  // namespace stablefit
