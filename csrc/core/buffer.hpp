#pragma once

#include <memory>
#include <new>

#include "core/views.hpp"

namespace stablefit {

// Uninitialised scratch memory that starts on a cache line.
template <class T>
class Buffer {
 public:
  explicit Buffer(Index size) : data_(static_cast<T*>(::operator new(size * sizeof(T), kLine))) {}
  T* data() const { return data_.get(); }

 private:
  static constexpr std::align_val_t kLine{64};
  struct Free {
    void operator()(T* data) const { ::operator delete(data, kLine); }
  };
  std::unique_ptr<T, Free> data_;
};

}  // namespace stablefit
