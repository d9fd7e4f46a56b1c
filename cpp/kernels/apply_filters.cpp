#include <algorithm>

#include "kernels/arrays.hpp"
#include "support/checks.hpp"
#include "support/parallel.hpp"
#include "support/simd.hpp"

namespace uwsep {

template <class T>
void apply_filters(View<const std::complex<T>, 3> spectrum, View<const std::complex<T>, 3> filters,
                   View<std::complex<T>, 3> sources) {
  const Index channel_count = spectrum.shape[0];
  const Index frame_count = spectrum.shape[1];
  const Index bin_count = spectrum.shape[2];
  const Index source_count = filters.shape[0];
  check_contiguous(spectrum, "spectrum");
  check_contiguous_shape(filters, "filters", {source_count, channel_count, bin_count});
  check_contiguous_shape(sources, "sources", {source_count, frame_count, bin_count});
  AlignedVector<ComplexBatch<T>> weights;
  for (Index bin = 0; bin < bin_count; bin += kLanes<T>) {
    for (Index index = 0; index < source_count * channel_count; ++index) {
      weights.push_back(
          load_lanes(&filters(index / channel_count, index % channel_count, bin), bin_count - bin));
    }
  }
  // Large tasks prevent two threads from faulting on the same newly allocated page.
  const Index frames_per_task = std::clamp<Index>(ceil_div(frame_count, 8), 1, 256);
  parallel_for(ceil_div(frame_count, frames_per_task), [&](Index task) {
    AlignedVector<ComplexBatch<T>> mixture(channel_count);
    for (Index frame = task * frames_per_task;
         frame < std::min((task + 1) * frames_per_task, frame_count); ++frame) {
      const ComplexBatch<T>* weight = weights.data();
      for (Index bin = 0; bin < bin_count; bin += kLanes<T>) {
        for (Index channel = 0; channel < channel_count; ++channel)
          mixture[channel] = load_lanes(&spectrum(channel, frame, bin), bin_count - bin);
        for (Index source = 0; source < source_count; ++source) {
          ComplexBatch<T> sum(T(0));
          for (Index channel = 0; channel < channel_count; ++channel)
            sum += *weight++ * mixture[channel];
          store_lanes(sum, &sources(source, frame, bin), bin_count - bin);
        }
      }
    }
  });
}

template void apply_filters(Spectrum, Spectrum, View<std::complex<float>, 3>);
template void apply_filters(View<const std::complex<double>, 3>,
                            View<const std::complex<double>, 3>, View<std::complex<double>, 3>);

}  // namespace uwsep
