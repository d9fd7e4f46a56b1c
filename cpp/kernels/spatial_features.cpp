#include "kernels/spatial_features.hpp"

#include <atomic>
#include <limits>
#include <numbers>

#include "support/checks.hpp"
#include "support/parallel.hpp"
#include "support/tiles.hpp"

namespace uwsep {
namespace {

/// Returns atan(`ratio`) for `ratio` in [0, 1]. A Chebyshev approximation reaches float precision
/// without a division.
XSIMD_INLINE Batch<float> compute_arctangent(Batch<float> ratio) {
  return ratio * evaluate_polynomial(ratio * ratio, 0.999999982F, -0.333330367F, 0.19991872F,
                                     -0.141977978F, 0.106183706F, -0.0745685481F, 0.0421376235F,
                                     -0.015731249F, 0.00276628348F);
}

XSIMD_INLINE Batch<double> compute_arctangent(Batch<double> ratio) { return xsimd::atan(ratio); }

/// Returns the argument of x + iy in (-pi, pi], or 0 if both are zero.
template <class T>
XSIMD_INLINE Batch<T> compute_argument(Batch<T> x, Batch<T> y) {
  constexpr T kPi = std::numbers::pi_v<T>;
  const Batch<T> abs_x = xsimd::abs(x), abs_y = xsimd::abs(y);
  const Batch<T> max_magnitude =
      xsimd::max(xsimd::max(abs_x, abs_y), Batch<T>(std::numeric_limits<T>::min()));
  Batch<T> angle = compute_arctangent(xsimd::min(abs_x, abs_y) / max_magnitude);
  angle = xsimd::select(abs_y > abs_x, kPi / 2 - angle, angle);
  angle = xsimd::select(x < T(0), kPi - angle, angle);
  return xsimd::select(y < T(0), -angle, angle);
}

/// Computes one bin's features from each channel's real and imaginary parts. `stride` is the
/// distance between channels in `coefficients`. Returns NaN in the lanes whose input is not finite.
template <class T>
Batch<T> compute_bin_features(const Batch<T>* coefficients, Index stride, Index channel_count,
                              Index reference_channel, Batch<T> phase_scale, bool use_complex_form,
                              Batch<T>* features) {
  // Dividing by the maximum magnitude prevents the squares from underflowing or overflowing.
  Batch<T> max_magnitude(std::numeric_limits<T>::min());
  for (Index channel = 0; channel < channel_count; ++channel) {
    const Batch<T>* value = coefficients + channel * stride;
    max_magnitude =
        xsimd::max(max_magnitude, xsimd::max(xsimd::abs(value[0]), xsimd::abs(value[1])));
  }
  const Batch<T> scale = T(1) / max_magnitude;
  const Batch<T> reference_re = coefficients[reference_channel * stride] * scale;
  const Batch<T> reference_im = coefficients[reference_channel * stride + 1] * scale;
  Batch<T>*alpha = features, *phi = features + channel_count;
  Batch<T> total_power(0);
  for (Index channel = 0; channel < channel_count; ++channel) {
    const Batch<T> re = coefficients[channel * stride] * scale,
                   im = coefficients[channel * stride + 1] * scale;
    alpha[channel] = re * re + im * im;
    total_power += alpha[channel];
    phi[channel] = T(0);
    if (channel == reference_channel) continue;
    phi[channel] = compute_argument(re * reference_re + im * reference_im,
                                    im * reference_re - re * reference_im) *
                   phase_scale;
  }
  const Batch<T> inverse_total_power =
      T(1) / xsimd::max(total_power, Batch<T>(std::numeric_limits<T>::min()));
  for (Index channel = 0; channel < channel_count; ++channel) {
    alpha[channel] = xsimd::sqrt(alpha[channel] * inverse_total_power);
    if (!use_complex_form || channel == reference_channel) continue;
    const auto [sine, cosine] = xsimd::sincos(phi[channel]);
    phi[channel] = alpha[channel] * sine;
    alpha[channel] *= cosine;
  }
  return total_power * T(0);
}

/// Writes `row_count` rows of `feature_count` features, with row stride `stride`.
template <class T>
void store_rows(const Batch<T>* features, Index feature_count, Index row_count, Index stride,
                T* destination) {
  if (row_count == kLanes<T> && stride == feature_count) {
    if (feature_count == 4) return store_interleaved<T, 4>(features, destination);
    if (feature_count == 8) return store_interleaved<T, 8>(features, destination);
  }
  const T* end = stride == feature_count ? destination + row_count * feature_count : destination;
  unload_tile<T>(
      row_count, feature_count, [=](Index index) { return features[index]; },
      [=](Index row, Index index, Batch<T> values, Index count) {
        // A full-vector store may overlap the next rows if they are contiguous and written later.
        T* address = destination + row * stride + index;
        store_lanes(values, address, index == 0 && end - address >= kLanes<T> ? kLanes<T> : count);
      });
}

}  // namespace

template <class T>
bool compute_spatial_features(View<const std::complex<T>, 3> spectrum, View<const T, 1> phase_scale,
                              Index reference_channel, bool use_complex_form, View<T, 3> features) {
  const Index channel_count = spectrum.shape[0], frame_count = spectrum.shape[1],
              bin_count = spectrum.shape[2];
  check_range(reference_channel, "reference_channel", 0, channel_count - 1);
  check_shape(phase_scale, "phase_scale", {bin_count});
  check_contiguous_shape(features, "features", {bin_count, frame_count, 2 * channel_count});

  // Each lane processes one row. Rows are frames, or bins if there are too few frames to fill the
  // lanes.
  View<const T, 2> scales{phase_scale.data, {bin_count, frame_count}, {phase_scale.strides[0], 0}};
  if (2 * frame_count <= kLanes<T>) {
    spectrum.swap_axes(1, 2);
    features.swap_axes(0, 1);
    scales.swap_axes(0, 1);
  }
  const Index row_count = spectrum.shape[1], column_count = spectrum.shape[2];
  constexpr Index kColumnsPerTask = 128;
  const Index stride = 2 * std::min(kColumnsPerTask, column_count);
  const Index rows_per_task = ceil_div(65'536 / stride, channel_count) * kLanes<T>;
  const Index tasks_per_column_block = ceil_div(row_count, rows_per_task);
  std::atomic<bool> all_finite{true};

  parallel_for(ceil_div(column_count, kColumnsPerTask) * tasks_per_column_block, [&](Index task) {
    const Index first_column = task / tasks_per_column_block * kColumnsPerTask,
                begin_row = task % tasks_per_column_block * rows_per_task;
    const ScratchBuffer<Batch<T>> coefficients(channel_count * stride), tile(2 * channel_count);
    Batch<T> nan_if_not_finite(0);
    for (Index row = begin_row; row < std::min(begin_row + rows_per_task, row_count);
         row += kLanes<T>) {
      for (Index channel = 0; channel < channel_count; ++channel) {
        load_complex_tile(get_submatrix(spectrum[channel], row, first_column, kColumnsPerTask),
                          &coefficients[channel * stride]);
      }
      const Index count = std::min(kLanes<T>, row_count - row);
      for (Index column = first_column;
           column < std::min(first_column + kColumnsPerTask, column_count); ++column) {
        const T* scale = &scales(column, row);
        nan_if_not_finite += compute_bin_features(
            &coefficients[2 * (column - first_column)], stride, channel_count, reference_channel,
            scales.strides[1] == 0 ? Batch<T>(*scale) : load_lanes(scale, count, scales.strides[1]),
            use_complex_form, tile.get());
        for (Index prefetch_index = 0;
             features.strides[1] == 2 * channel_count && prefetch_index < 2 * channel_count;
             ++prefetch_index) {
          prefetch(&features(column, row, 0),
                   (2 * channel_count + prefetch_index) * sizeof(Batch<T>));
        }
        store_rows(tile.get(), 2 * channel_count, count, features.strides[1],
                   &features(column, row, 0));
      }
    }
    if (xsimd::any(xsimd::isnan(nan_if_not_finite))) all_finite = false;
  });
  return all_finite;
}

template bool compute_spatial_features(View<const std::complex<float>, 3>, View<const float, 1>,
                                       Index, bool, View<float, 3>);
template bool compute_spatial_features(View<const std::complex<double>, 3>, View<const double, 1>,
                                       Index, bool, View<double, 3>);

}  // namespace uwsep
