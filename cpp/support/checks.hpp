#pragma once

#include <array>
#include <span>
#include <type_traits>

#include "support/view.hpp"

// Checks of the preconditions that a kernel's memory safety depends on. Each throws
// `std::invalid_argument` with the parameter's name. User input is validated earlier, in Python.

namespace uwsep {

void check_condition(bool condition, const char* message);
void check_positive(Index value, const char* name);
void check_non_negative(Index value, const char* name);
/// Checks that `min_value <= value <= max_value`.
void check_range(Index value, const char* name, Index min_value, Index max_value);

[[noreturn]] void throw_shape_error(const char* name, std::span<const Index> shape,
                                    std::span<const Index> expected_shape);
[[noreturn]] void throw_strides_error(const char* name, std::span<const Index> strides);

template <class T, int Rank>
void check_shape(const View<T, Rank>& view, const char* name,
                 const std::type_identity_t<std::array<Index, Rank>>& expected_shape) {
  if (view.shape != expected_shape) throw_shape_error(name, view.shape, expected_shape);
}

template <class T, int Rank>
void check_contiguous(const View<T, Rank>& view, const char* name) {
  if (!view.is_contiguous()) throw_strides_error(name, view.strides);
}

template <class T, int Rank>
void check_contiguous_shape(const View<T, Rank>& view, const char* name,
                            const std::type_identity_t<std::array<Index, Rank>>& expected_shape) {
  check_shape(view, name, expected_shape);
  check_contiguous(view, name);
}

}  // namespace uwsep
