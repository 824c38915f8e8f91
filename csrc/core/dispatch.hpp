// Run-time choice of the instruction set.
#pragma once

#include <string>
#include <type_traits>
#include <vector>

#include "core/tile_ops.hpp"

namespace stablefit {

// The paths that this processor can run, slowest first. The last is the default.
std::vector<std::string> available_simd();
std::string active_simd();
// Throws std::invalid_argument unless `name` is available.
void select_simd(const std::string& name);

const SimdPath& active_path();

template <class T>
const TileOps<T>& tile_ops() {
  if constexpr (std::is_same_v<T, float>) {
    return active_path().float32;
  } else {
    return active_path().float64;
  }
}

}  // namespace stablefit
