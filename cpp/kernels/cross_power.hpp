#pragma once

#include "support/view.hpp"

namespace uwsep {

/// Adds Re(S X*) of every complete frame to `sums`, where X is the spectrum of `signals[0]` and S
/// that of each signal. Frame `t` starts at sample `t * hop`. `signals` is (signals, samples), and
/// `sums` is (signals, bins). No spectrum outlives its frame, so the working set stays in cache.
void add_cross_power(View<const float, 2> signals, View<const float, 1> window, Index hop,
                     View<float, 2> sums);

}  // namespace uwsep
