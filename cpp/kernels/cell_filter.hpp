#pragma once

#include <cstdint>

#include "support/view.hpp"

// STFT analysis and masking on cells, each a range of bins, without storing a spectrum. Frame t is
// centred on sample t * hop. `edges` holds each cell's first bin, and then the end of the last.

namespace uwsep {

/// Sums the squared magnitudes of each cell into `power`, (signals, frames, cells).
template <class T>
void compute_cell_power(View<const T, 2> audio, View<const T, 1> window, Index hop,
                        View<const std::int64_t, 1> edges, View<T, 3> power);

/// Multiplies the STFT of `audio` by `gains`, (bins), and by each of `masks`, (sources, frames,
/// cells), whose cells must cover every bin. `tracks`, (sources, signals, samples), receives the
/// inverse of the frames from `first_frame`, and starts at that frame's centre.
template <class T>
void apply_cell_masks(View<const T, 2> audio, View<const T, 1> window, Index hop,
                      View<const std::int64_t, 1> edges, View<const T, 1> gains,
                      View<const float, 3> masks, Index first_frame, View<T, 3> tracks);

}  // namespace uwsep
