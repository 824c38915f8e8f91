// Non-owning views. Plain aggregates, so that code compiled for any instruction set can share them.
#pragma once

#include <cstddef>

namespace stablefit {

using Index = std::ptrdiff_t;

// Strides count elements, and may be zero or negative.
template <class T>
struct Matrix {
  T* data;
  Index rows;
  Index columns;
  Index row_stride;
  Index column_stride;
};

static constexpr Index ceil_div(Index value, Index step) { return (value + step - 1) / step; }
static constexpr Index round_up(Index value, Index step) { return ceil_div(value, step) * step; }

}  // namespace stablefit
