#pragma once

#include <array>
#include <cstddef>
#include <utility>

namespace uwsep {

using Index = std::ptrdiff_t;

/// A non-owning strided array. Strides are in elements, and may be zero or negative.
template <class T, int Rank>
struct View {
  T* data = nullptr;
  std::array<Index, Rank> shape{};
  std::array<Index, Rank> strides{};

  template <class... Indices>
  T& operator()(Indices... indices) const {
    static_assert(sizeof...(indices) == Rank);
    Index offset = 0;
    int axis = 0;
    ((offset += indices * strides[axis++]), ...);
    return data[offset];
  }

  /// Returns the slice at `index` along the first axis.
  View<T, Rank - 1> operator[](Index index) const
    requires(Rank > 1)
  {
    View<T, Rank - 1> slice{data + index * strides[0]};
    for (int axis = 1; axis < Rank; ++axis) {
      slice.shape[axis - 1] = shape[axis];
      slice.strides[axis - 1] = strides[axis];
    }
    return slice;
  }

  void swap_axes(int first_axis, int second_axis) {
    std::swap(shape[first_axis], shape[second_axis]);
    std::swap(strides[first_axis], strides[second_axis]);
  }

  Index size() const {
    Index count = 1;
    for (const Index extent : shape) count *= extent;
    return count;
  }

  /// Returns whether the elements are C-contiguous.
  bool is_contiguous() const {
    Index expected_stride = 1;
    for (int axis = Rank - 1; axis >= 0; --axis) {
      if (shape[axis] > 1 && strides[axis] != expected_stride) return false;
      expected_stride *= shape[axis];
    }
    return true;
  }
};

constexpr Index ceil_div(Index dividend, Index divisor) {
  return (dividend + divisor - 1) / divisor;
}

}  // namespace uwsep
