#pragma once

#include <algorithm>
#include <cstdlib>
#include <memory>
#include <new>

#ifdef __linux__
#include <sys/mman.h>
#endif

#include "core/views.hpp"

namespace stablefit {

// Uninitialised memory that starts on a cache line. A large one asks for huge pages, as NumPy's
// arrays do: faulting in small ones costs more than the arithmetic on a wide matrix.
template <class T>
class Buffer {
 public:
  explicit Buffer(Index size) {
    constexpr Index kHugePage = 1 << 21, kLine = 64;
    const Index wanted = std::max<Index>(size, 1) * Index{sizeof(T)};
    const Index alignment = wanted >= kHugePage ? kHugePage : kLine;
    const Index bytes = round_up(wanted, alignment);
    data_.reset(static_cast<T*>(std::aligned_alloc(alignment, bytes)));
    if (!data_) throw std::bad_alloc();
#ifdef MADV_HUGEPAGE
    if (alignment == kHugePage) madvise(data_.get(), bytes, MADV_HUGEPAGE);
#endif
  }
  T* data() const { return data_.get(); }
  T& operator[](Index i) const { return data()[i]; }

 private:
  struct Free {
    void operator()(T* data) const { std::free(data); }
  };
  std::unique_ptr<T, Free> data_;
};

}  // namespace stablefit
