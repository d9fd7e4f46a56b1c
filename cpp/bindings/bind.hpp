#pragma once

#include <pybind11/complex.h>
#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <cstdint>
#include <type_traits>

#include "support/view.hpp"

namespace pybind11::detail {

/// Creates a `View` of a NumPy array with exactly this dtype and rank. Never converts or copies.
template <class T, int Rank>
struct type_caster<uwsep::View<T, Rank>> {
  using Element = std::remove_const_t<T>;
  using View = uwsep::View<T, Rank>;
  PYBIND11_TYPE_CASTER(View, const_name("ndarray[") + npy_format_descriptor<Element>::name +
                                 const_name(", ") + const_name<Rank>() + const_name("-D]"));

  bool load(handle source, bool /*convert*/) {
    if (!array_t<Element, 0>::check_(source)) return false;
    const auto values = reinterpret_borrow<array>(source);
    if (values.ndim() != Rank || !(std::is_const_v<T> || values.writeable())) return false;
    if (reinterpret_cast<std::uintptr_t>(values.data()) % alignof(Element) != 0) return false;
    value.data = static_cast<T*>(const_cast<void*>(values.data()));
    for (int axis = 0; axis < Rank; ++axis) {
      constexpr uwsep::Index kElementBytes = sizeof(Element);
      if (values.shape(axis) > 1 && values.strides(axis) % kElementBytes != 0) return false;
      value.shape[axis] = values.shape(axis);
      value.strides[axis] = values.strides(axis) / kElementBytes;
    }
    return true;
  }
};

}  // namespace pybind11::detail

namespace uwsep {

/// Binds a kernel's overloads, such as float and double, under one name, with the GIL released.
template <class... Kernels>
void bind_kernel(pybind11::module_& module, const char* name, Kernels... kernels) {
  (module.def(name, kernels, pybind11::call_guard<pybind11::gil_scoped_release>()), ...);
}

void bind_masking(pybind11::module_& module);
void bind_channel(pybind11::module_& module);
void bind_arrays(pybind11::module_& module);
void bind_networks(pybind11::module_& module);

}  // namespace uwsep
