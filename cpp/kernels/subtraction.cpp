#include "kernels/subtraction.hpp"

#include "support/checks.hpp"
#include "support/parallel.hpp"
#include "support/simd.hpp"

namespace uwsep {
namespace {

constexpr Index kFilterVectors = 8, kFilterStep = kFilterVectors * kLanes<double>;

/// Returns the mean of each segment. The last one is completed with the last sample.
template <class T>
std::vector<double> compute_means(View<const T, 1> samples, Index decimation) {
  std::vector<double> means(ceil_div(samples.shape[0], decimation));
  for (Index segment = 0; segment < std::ssize(means); ++segment) {
    const Index start = segment * decimation,
                count = std::min(decimation, samples.shape[0] - start);
    Batch<T> sums(0);
    Index index = 0;
    for (; index + kLanes<T> <= count; index += kLanes<T>)
      sums += load_lanes(&samples(start + index), kLanes<T>, samples.strides[0]);
    double sum = xsimd::reduce_add(sums);
    for (; index < decimation; ++index) sum += samples(start + std::min(index, count - 1));
    means[segment] = sum / static_cast<double>(decimation);
  }
  return means;
}

/// Returns the filtered `values`, with one extra output at each end.
std::vector<double> filter_mirrored(const std::vector<double>& values,
                                    View<const double, 1> kernel) {
  const Index count = std::ssize(values), period = std::max<Index>(2 * count - 2, 1);
  std::vector<double> filtered(kFilterStep * ceil_div(count + 2, kFilterStep)),
      padded(filtered.size() + kernel.shape[0]);
  for (Index index = 0; index < std::ssize(padded); ++index) {
    Index source = std::abs(index - kernel.shape[0] / 2 - 1);
    if (source >= count) source = std::min(source % period, period - source % period);
    padded[index] = values[source];
  }
  for (Index start = 0; start < std::ssize(filtered); start += kFilterStep) {
    Batch<double> sums[kFilterVectors];
    for (auto& sum : sums) sum = 0.0;
    for (Index tap = 0; tap < kernel.shape[0]; ++tap) {
#pragma GCC unroll 8
      for (Index part = 0; part < kFilterVectors; ++part)
        sums[part] += Batch<double>::load_unaligned(&padded[start + tap + part * kLanes<double>]) *
                      kernel(tap);
    }
#pragma GCC unroll 8
    for (Index part = 0; part < kFilterVectors; ++part)
      sums[part].store_unaligned(&filtered[start + part * kLanes<double>]);
  }
  return filtered;
}

}  // namespace

template <class T>
bool subtract_sources(View<const T, 2> input, View<const T, 3> sources, View<T, 2> residual) {
  const auto [channel_count, sample_count] = input.shape;
  check_shape(sources, "sources", {sources.shape[0], channel_count, sample_count});
  check_contiguous_shape(residual, "residual", input.shape);
  Batch<T> nan_if_not_finite(0);
  for (Index channel = 0; channel < channel_count; ++channel) {
    for (Index index = 0; index < sample_count; index += kLanes<T>) {
      const Index count = sample_count - index;
      Batch<T> values = load_lanes(&input(channel, index), count, input.strides[1]);
      for (Index source = 0; source < sources.shape[0]; ++source)
        values -= load_lanes(&sources(source, channel, index), count, sources.strides[2]);
      store_lanes(values, &residual(channel, index), count);
      nan_if_not_finite += values * T(0);
    }
  }
  return !xsimd::any(xsimd::isnan(nan_if_not_finite));
}

template <class T>
void subtract_lowpass(View<const T, 2> input, Index decimation, View<const double, 1> kernel,
                      View<T, 2> output) {
  check_positive(input.shape[1], "sample count");
  check_positive(decimation, "decimation");
  check_contiguous_shape(output, "output", input.shape);
  std::vector<T> offsets(decimation);
  for (Index index = 0; index < decimation; ++index)
    offsets[index] = (static_cast<T>(index) + T(0.5)) / static_cast<T>(decimation) - T(0.5);
  parallel_for(input.shape[0], [&](Index channel) {
    const auto samples = input[channel];
    const auto lowpass = filter_mirrored(compute_means(samples, decimation), kernel);
    for (Index start = 0, segment = 1; start < samples.shape[0]; start += decimation, ++segment) {
      const auto level = static_cast<T>(lowpass[segment]),
                 slope = static_cast<T>((lowpass[segment + 1] - lowpass[segment - 1]) / 2);
      T* __restrict destination = &output(channel, start);
      const Index count = std::min(decimation, samples.shape[0] - start);
      for (Index index = 0; index < count; ++index)
        destination[index] = samples(start + index) - (level + slope * offsets[index]);
    }
  });
}

#define UWSEP_INSTANTIATE(T)                                                      \
  template bool subtract_sources(View<const T, 2>, View<const T, 3>, View<T, 2>); \
  template void subtract_lowpass(View<const T, 2>, Index, View<const double, 1>, View<T, 2>)
UWSEP_INSTANTIATE(float);
UWSEP_INSTANTIATE(double);

}  // namespace uwsep
