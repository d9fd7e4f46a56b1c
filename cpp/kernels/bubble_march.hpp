#pragma once

#include <complex>
#include <cstdint>

#include "support/view.hpp"

namespace uwsep {

/// The one-way equation of bubbly water on one grid: see `OneWayProblem` in `dsp/bubble_march.py`.
template <class T>
struct OneWayProblem {
  View<const std::complex<T>, 2> filters;      ///< (7, bins)
  View<const std::complex<T>, 3> weights;      ///< (distances, 7, bins)
  View<const std::int64_t, 1> weight_indices;  ///< Each row's index into `weights`.
  View<const T, 1> taper;                      ///< (n_fft)
  double quadratic, feedback;
  Index n_iter, frame_length, padding_factor, left_padding;
  Index step_count, check_interval;
  double max_aliasing_ratio;
};

/// Runs the range steps [`begin_step`, `end_step`) on each row of `q`.
///
/// `state` is (rows, 2, bins), and is used only to continue an earlier call. `aliasing_ratios` is
/// updated in place, and a row stops at `max_aliasing_ratio`. The last step writes `distortion`.
template <class T>
void march_bubble_range(const OneWayProblem<T>& problem, View<const T, 2> q, Index begin_step,
                        Index end_step, View<std::complex<T>, 3> state, View<T, 1> aliasing_ratios,
                        View<T, 2> distortion);

}  // namespace uwsep
