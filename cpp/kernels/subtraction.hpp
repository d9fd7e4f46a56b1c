#pragma once

#include "support/view.hpp"

namespace uwsep {

/// Writes `input`, (channels, samples), minus each of `sources` to `residual`, in one pass. Returns
/// whether every value is finite.
template <class T>
bool subtract_sources(View<const T, 2> input, View<const T, 3> sources, View<T, 2> residual);

/// Subtracts a low-pass filtered copy of each row. The filter `kernel`, of odd length, runs on the
/// means of `decimation` samples, mirrored at both ends, and its output is interpolated linearly.
template <class T>
void subtract_lowpass(View<const T, 2> input, Index decimation, View<const double, 1> kernel,
                      View<T, 2> output);

}  // namespace uwsep
