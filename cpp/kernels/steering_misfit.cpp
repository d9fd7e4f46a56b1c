#include <cmath>
#include <vector>

#include "kernels/arrays.hpp"
#include "kernels/complex_lanes.hpp"
#include "support/checks.hpp"
#include "support/parallel.hpp"

namespace uwsep {

void compute_steering_misfit(View<const std::complex<float>, 2> points,
                             View<const float, 1> frequency_hz, View<const float, 1> time_s,
                             View<const float, 3> precision, View<const float, 3> candidates,
                             View<float, 2> misfit) {
  using namespace lanes;
  constexpr float kMinQuadraticForm = 1e-6F;  // keeps the logarithm finite
  const Index channel_count = points.shape[0];
  const Index point_count = points.shape[1];
  const Index candidate_count = candidates.shape[0];
  check_contiguous(points, "points");
  check_contiguous_shape(frequency_hz, "frequency_hz", {point_count});
  check_contiguous_shape(time_s, "time_s", {point_count});
  check_contiguous_shape(precision, "precision", {channel_count, channel_count, point_count});
  check_shape(candidates, "candidates", {candidate_count, 3, channel_count});
  check_contiguous_shape(misfit, "misfit", {candidate_count, point_count});

  std::vector<float> inverse_gains(candidate_count * channel_count);
  for (Index index = 0; index < candidate_count * channel_count; ++index) {
    inverse_gains[index] = std::exp(-candidates(index / channel_count, 2, index % channel_count));
  }
  // With few candidates, tasks are large, so that threading overhead does not dominate.
  const Index points_per_task = std::max<Index>(
      kLaneCount, 32768 / std::max<Index>(candidate_count, 1) / kLaneCount * kLaneCount);
  parallel_for(ceil_div(point_count, points_per_task), [&](Index task) {
    AlignedVector<Complex> point(channel_count);
    AlignedVector<Complex> aligned(channel_count);
    AlignedVector<FloatBatch> weights(channel_count * channel_count);
    for (Index first_point = task * points_per_task;
         first_point < std::min(point_count, (task + 1) * points_per_task);
         first_point += kLaneCount) {
      const Index remaining_count = point_count - first_point;
      const FloatBatch tile_frequency_hz = load_lanes(&frequency_hz(first_point), remaining_count);
      const FloatBatch tile_time_s = load_lanes(&time_s(first_point), remaining_count);
      for (Index i = 0; i < channel_count; ++i) {
        point[i] = load_complex(&points(i, first_point), remaining_count);
        for (Index j = 0; j <= i; ++j) {
          weights[i * channel_count + j] =
              load_lanes(&precision(i, j, first_point), remaining_count) * (i == j ? 1.F : 2.F);
        }
      }
      for (Index candidate = 0; candidate < candidate_count; ++candidate) {
        FloatBatch quadratic_form(0.0F);
        for (Index i = 0; i < channel_count; ++i) {
          const FloatBatch delay_s =
              tile_time_s * (candidates(candidate, 1, i) - candidates(candidate, 1, 0)) +
              (candidates(candidate, 0, i) - candidates(candidate, 0, 0));
          aligned[i] = point[i] * FloatBatch(inverse_gains[candidate * channel_count + i]);
          if (i > 0) aligned[i] = aligned[i] * compute_phasor(tile_frequency_hz * delay_s);
          Complex sum;
          for (Index j = 0; j <= i; ++j) sum += aligned[j] * weights[i * channel_count + j];
          quadratic_form += multiply_conjugate(aligned[i], sum).re;
        }
        store_lanes(xsimd::log(xsimd::max(quadratic_form, FloatBatch(kMinQuadraticForm))),
                    &misfit(candidate, first_point), remaining_count);
      }
    }
  });
}

}  // namespace uwsep
