#pragma once

#include <complex>

#include "support/view.hpp"

namespace uwsep {

/// Transforms `audio`, assigns each bin to the direction that explains most of its power, and
/// inverts each source's bins. Processes a few frames at a time, so the full spectrum is never
/// stored.
///
/// `audio` is (channels, samples), `steering` contains unit vectors as (bins, sources, channels),
/// and `tracks` is (sources, 1, samples). `masks`, (sources, frames, bins), are false where the
/// power summed over channels is at most `noise_threshold`. A track receives the first channel of
/// the bin's projection onto its direction, or the unmodified first channel if the residual power
/// exceeds `noise_threshold`.
template <class T>
void compute_direction_masks(View<const T, 2> audio, View<const T, 1> window, Index hop,
                             View<const std::complex<T>, 3> steering,
                             View<const T, 1> noise_threshold, View<bool, 3> masks,
                             View<T, 3> tracks);

}  // namespace uwsep
