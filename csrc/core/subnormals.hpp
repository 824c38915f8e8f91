// On x86, arithmetic on a subnormal number can take a hundred times as long as on any other.
#pragma once

#ifdef __SSE__
#include <xmmintrin.h>
#endif

namespace stablefit {

// While it lives, this thread takes subnormal numbers for 0, and so do the workers that it starts.
class FlushSubnormals {
 public:
  explicit FlushSubnormals(bool flush = true) : before_(active()) { set(flush); }
  ~FlushSubnormals() { set(before_); }
  FlushSubnormals(const FlushSubnormals&) = delete;

#ifdef __SSE__
  static bool active() { return _mm_getcsr() & kBits; }

 private:
  static constexpr unsigned kBits = 0x8040;  // in results and in operands
  static void set(bool flush) { _mm_setcsr((_mm_getcsr() & ~kBits) | (flush ? kBits : 0)); }
#else
  static bool active() { return false; }

 private:
  static void set(bool) {}
#endif

  bool before_;
};

}  // namespace stablefit
