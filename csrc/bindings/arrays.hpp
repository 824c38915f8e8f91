// NumPy arrays as views. Users' mistakes are explained in Python; these checks keep memory safe.
#pragma once

#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>

#include "core/views.hpp"

namespace stablefit {

namespace py = pybind11;

// Any strides; bound with noconvert(), so that the rows are never copied.
template <class T>
using Strided = py::array_t<T, 0>;
// Converted, if need be, to a contiguous array of T.
template <class T>
using Dense = py::array_t<T, py::array::c_style | py::array::forcecast>;

inline void require(bool condition, const char* name, const char* problem) {
  if (!condition) throw py::value_error(std::string(name) + " " + problem);
}

template <class T>
const T* aligned_data(const py::array& array, const char* name) {
  require(reinterpret_cast<std::uintptr_t>(array.data()) % sizeof(T) == 0, name, "is not aligned");
  return static_cast<const T*>(array.data());
}

// In elements. NumPy leaves the stride of an axis of length 1 arbitrary.
template <class T>
Index stride_of(const Strided<T>& array, int axis, const char* name) {
  if (array.shape(axis) == 1) return axis + 1 == array.ndim();
  require(array.strides(axis) % Index{sizeof(T)} == 0, name, "is not aligned");
  return array.strides(axis) / Index{sizeof(T)};
}

template <class T>
Matrix<const T> matrix_view(const Strided<T>& array, const char* name) {
  require(array.ndim() == 2 && array.size() > 0, name, "must be a matrix that is not empty");
  return {aligned_data<T>(array, name), array.shape(0), array.shape(1), stride_of(array, 0, name),
          stride_of(array, 1, name)};
}

template <class T>
Stack<const T> stack_view(const Strided<T>& array, const char* name) {
  require(array.ndim() == 3 && array.size() > 0, name, "must have three axes, none of them empty");
  const Matrix<const T> first{aligned_data<T>(array, name), array.shape(1), array.shape(2),
                              stride_of(array, 1, name), stride_of(array, 2, name)};
  return {first, array.shape(0), stride_of(array, 0, name)};
}

template <class T>
const T* dense_data(const Dense<T>& array, std::initializer_list<Index> shape, const char* name) {
  require(std::equal(shape.begin(), shape.end(), array.shape(), array.shape() + array.ndim()), name,
          "has the wrong shape");
  return aligned_data<T>(array, name);
}

template <class T>
const T* dense_data(const std::optional<Dense<T>>& array, std::initializer_list<Index> shape,
                    const char* name) {
  return array ? dense_data(*array, shape, name) : nullptr;
}

// A new array, and a pointer to it that may be used without the GIL.
template <class T>
struct Output {
  explicit Output(std::vector<Index> shape, bool wanted = true) {
    if (!wanted) return;
    py::array_t<T> created(std::move(shape));
    data = created.mutable_data();
    array = std::move(created);
  }
  py::object array = py::none();
  T* data = nullptr;
};

// The caller's array for a result, which must be contiguous and writable. None gives null.
template <class T>
T* writable(const py::object& out, std::initializer_list<Index> shape, const char* name) {
  if (out.is_none()) return nullptr;
  require(py::isinstance<Dense<T>>(out), name, "must be a contiguous array of the result's type");
  auto array = py::reinterpret_borrow<Dense<T>>(out);
  dense_data(array, shape, name);
  return array.mutable_data();
}

template <class F>
auto without_gil(F kernel) {
  py::gil_scoped_release release;
  return kernel();
}

}  // namespace stablefit
