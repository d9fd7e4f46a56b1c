#pragma once

#include <complex>

#include "support/view.hpp"

namespace uwsep {

/// Chen et al., eq. 7-9: alpha for each channel, then phi; or, with `use_complex_form`, the real
/// and then the imaginary parts of eq. 10-12. `spectrum` is (channels, frames, bins), `phase_scale`
/// contains 1 / (beta f) for each bin, and `features` is (bins, frames, 2 * channels). Returns
/// whether the spectrum is finite.
template <class T>
bool compute_spatial_features(View<const std::complex<T>, 3> spectrum, View<const T, 1> phase_scale,
                              Index reference_channel, bool use_complex_form, View<T, 3> features);

}  // namespace uwsep
