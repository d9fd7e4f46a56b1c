#pragma once

#include <complex>

#include "support/view.hpp"

namespace uwsep {

/// Chen et al., eq. 17-18: masks, inverts, windows, overlap-adds, and divides by the summed squared
/// window. `spectrum` is (signals, frames, bins), `masks` is (sources, frames, bins) and `audio` is
/// (sources, signals, samples). If `masks` is empty, `audio` has one source: the unmasked spectrum.
/// Samples that no window covers are zero. Returns whether every sample is finite.
template <class T, class Mask>
bool istft(View<const std::complex<T>, 3> spectrum, View<const Mask, 3> masks,
           View<const T, 1> window, Index hop, View<T, 3> audio);

}  // namespace uwsep
