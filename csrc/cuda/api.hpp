// The CUDA kernels behind untyped addresses, so that the bindings need no CUDA compiler.
// The layouts are those of the functions with the same names in the .cuh files.
#pragma once

#include <cstdint>

#include "core/views.hpp"

namespace stablefit::cuda {

using Address = std::uintptr_t;  // 0 is null

struct Call {
  int device;
  Address stream;
  bool is_double;
  Address x;
  Index rows, columns, row_stride, column_stride;

  // affine, knots and waves; then the number of features for each column.
  struct Map {
    Address affine, knots, waves;
    int count;
  };

  void moments(Map map, Address base, Address form, double low, double high, Address clipped,
               Address workspace, Address out) const;
  void scores(Map map, Address form, Address out) const;
  void products(Map map, Address weights, Address matrix, Index width, Address out) const;
  void rff(Address frequencies, Address phases, Index count, Address out) const;
  void rff_grad(Address frequencies, Address phases, Index count, Address upstream,
                Address workspace, Address grad_x, Address grad_waves) const;
  // x is the contiguous matrix Q.
  void descend(double min_ess, double low, double high, int max_iter, Address workspace,
               Address out) const;

  // In doubles.
  Index moments_workspace(Map map) const;
  Index rff_workspace(Index count) const;
  Index descend_workspace() const;
};

}  // namespace stablefit::cuda
