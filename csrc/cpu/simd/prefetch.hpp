#pragma once

#include "cpu/simd/vector.hpp"

namespace stablefit {
namespace {

// Spreads a Lookahead over `steps` calls of step().
class Prefetcher {
 public:
  Prefetcher(Lookahead ahead, Index steps)
      : ahead_(ahead), share_(ceil_div(ahead.runs * ahead.lines, steps)) {}

  STABLEFIT_INLINE void step() {
    for (Index left = share_; left > 0 && ahead_.runs > 0;) {
      const Index end = smaller(line_ + left, ahead_.lines);
      left -= end - line_;
      for (; line_ < end; ++line_) __builtin_prefetch(ahead_.start + 64 * line_, 0, 2);
      if (line_ < ahead_.lines) return;
      line_ = 0;
      if (--ahead_.runs > 0) ahead_.start += ahead_.run_stride;
    }
  }

 private:
  Lookahead ahead_;
  Index share_;
  Index line_ = 0;
};

}  // namespace
}  // namespace stablefit
