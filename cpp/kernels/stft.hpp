#pragma once

#include <complex>

#include "support/view.hpp"

namespace uwsep {

/// Chen et al., eq. 2, with frame `t` centred on sample `t * hop` and both ends zero-padded.
/// `audio` is (signals, samples), and `spectrum` is (signals, frames, bins). Returns whether every
/// DC bin is finite. A DC bin is the sum of its frame, so any NaN in the frame propagates to it.
template <class T>
bool stft(View<const T, 2> audio, View<const T, 1> window, Index hop,
          View<std::complex<T>, 3> spectrum);

}  // namespace uwsep
