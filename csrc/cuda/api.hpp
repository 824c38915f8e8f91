// The CUDA kernels behind untyped addresses, so that the bindings need no CUDA compiler.
// The layouts are those of the functions with the same names in the .cuh files.
#pragma once

#include <array>
#include <cstdint>
#include <tuple>

#include "core/views.hpp"

namespace stablefit::cuda {

using Address = std::uintptr_t;  // 0 is null

// Features, weights, variance and steps; the size, whether it is a queue, and the momentum.
using MemoryAt = std::tuple<Address, Address, Address, Address, Index, bool, double>;

struct Call {
  int device;
  Address stream;
  Index processors;
  bool is_double;
  Address x;
  Index rows, columns, row_stride, column_stride;
  Address shift, frequencies, phases;
  int count;  // features for each column

  void moments(Address weights, Address workspace, Address out) const;
  void scores(Address form, Address workspace, Address out) const;
  void products(Address weights, Address matrix, Address workspace, Address out) const;
  void loss(Address weights, Address groups, Address workspace, std::array<Address, 3> results,
            Address status, bool again) const;
  void rff(Address out) const;
  void rff_grad(Address upstream, Address workspace, Address grad_x, Address grad_waves) const;
  void weigh(MemoryAt memory, bool remember, double largest, std::array<double, 3> limits,
             int max_iter, Address workspace, Address weights, Address status) const;

  // In doubles.
  Index moments_workspace() const;
  Index forms_workspace() const;
  Index loss_workspace() const;
  Index loss_status() const;
  Index rff_workspace() const;
  Index weigh_workspace(Index memory_size) const;
};

// How many kernels this process has launched.
Index launch_count();

}  // namespace stablefit::cuda
