#include <tuple>
#include <vector>

#include "bindings/bind.hpp"
#include "kernels/bubble_fdtd.hpp"
#include "kernels/bubble_march.hpp"

namespace uwsep {
namespace {

/// The fields of a `FdtdLine`, in order.
template <class T>
using LineFields =
    std::tuple<View<const T, 1>, bool, View<const T, 1>, double, double, double, double, double,
               View<const std::int64_t, 1>, View<const std::int64_t, 1>, View<T, 2>>;

template <class T>
std::vector<bool> integrate_lines(const std::vector<LineFields<T>>& tuples) {
  std::vector<FdtdLine<T>> lines;
  lines.reserve(tuples.size());
  for (const auto& tuple : tuples) {
    lines.push_back(std::apply([](auto... fields) { return FdtdLine<T>{fields...}; }, tuple));
  }
  return run_bubble_fdtd(lines);
}

/// The fields of a `OneWayProblem`, in order.
template <class T>
using ProblemFields = std::tuple<View<const std::complex<T>, 2>, View<const std::complex<T>, 3>,
                                 View<const std::int64_t, 1>, View<const T, 1>, double, double,
                                 Index, Index, Index, Index, Index, Index, double>;

template <class T>
void march_rows(const ProblemFields<T>& tuple, View<const T, 2> q, Index begin_step, Index end_step,
                View<std::complex<T>, 3> state, View<T, 1> aliasing_ratios, View<T, 2> distortion) {
  const auto problem =
      std::apply([](auto... fields) { return OneWayProblem<T>{fields...}; }, tuple);
  march_bubble_range(problem, q, begin_step, end_step, state, aliasing_ratios, distortion);
}

}  // namespace

void bind_channel(pybind11::module_& module) {
  bind_kernel(module, "bubble_fdtd", &integrate_lines<float>, &integrate_lines<double>);
  bind_kernel(module, "bubble_march", &march_rows<float>, &march_rows<double>);
}

}  // namespace uwsep
