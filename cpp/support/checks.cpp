#include "support/checks.hpp"

#include <stdexcept>
#include <string>

namespace uwsep {
namespace {

std::string format_tuple(std::span<const Index> values) {
  std::string text;
  for (const Index value : values) {
    if (!text.empty()) text += ", ";
    text += std::to_string(value);
  }
  return "(" + text + ")";
}

[[noreturn]] void throw_value_error(const char* name, const std::string& requirement, Index value) {
  throw std::invalid_argument(name + (" must be " + requirement) + ", not " +
                              std::to_string(value));
}

}  // namespace

void check_condition(bool condition, const char* message) {
  if (!condition) throw std::invalid_argument(message);
}

void check_positive(Index value, const char* name) {
  if (value <= 0) throw_value_error(name, "positive", value);
}

void check_non_negative(Index value, const char* name) {
  if (value < 0) throw_value_error(name, "non-negative", value);
}

void check_range(Index value, const char* name, Index min_value, Index max_value) {
  if (value >= min_value && value <= max_value) return;
  throw_value_error(name, "from " + std::to_string(min_value) + " to " + std::to_string(max_value),
                    value);
}

void throw_shape_error(const char* name, std::span<const Index> shape,
                       std::span<const Index> expected_shape) {
  throw std::invalid_argument(name + (" must have shape " + format_tuple(expected_shape)) +
                              ", not " + format_tuple(shape));
}

void throw_strides_error(const char* name, std::span<const Index> strides) {
  throw std::invalid_argument(name +
                              (" must be contiguous, but has strides " + format_tuple(strides)));
}

}  // namespace uwsep
