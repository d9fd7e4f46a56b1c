#pragma once

#include <complex>

#include "support/view.hpp"

// The hydrophone array kernels. Each has a NumPy implementation of the same name in
// `uwsep.reference`. Spectra are (channels, frames, bins) and C-contiguous.
namespace uwsep {

using Spectrum = View<const std::complex<float>, 3>;

/// Estimates each component's power in each bin, and writes the sources' Wiener estimates.
///
/// `phase_cycles` is (sources, channels, frames): each delay, in cycles of phase per frequency bin.
/// `coherence` is (components, channels, channels, bins): the sources, then the backgrounds.
/// `sources` is (sources, frames, bins).
void apply_wiener_filter(Spectrum spectrum, View<const float, 3> phase_cycles,
                         View<const float, 4> coherence, int n_iter,
                         View<std::complex<float>, 3> sources);

/// Writes log(u^H P u) for each candidate and point, where u is the point compensated for the
/// candidate's delays and gains.
///
/// `points` is (channels, points), `precision` is (channels, channels, points), and `candidates` is
/// (candidates, 3, channels): delays, their rates of change and log gains.
void compute_steering_misfit(View<const std::complex<float>, 2> points,
                             View<const float, 1> frequency_hz, View<const float, 1> time_s,
                             View<const float, 3> precision, View<const float, 3> candidates,
                             View<float, 2> misfit);

/// Writes AuxIVA's `filters`, (sources, channels, bins), projected back to the first channel.
void fit_auxiva(Spectrum spectrum, int n_iter, View<std::complex<float>, 3> filters);

/// Writes ILRMA's `filters`. `bases`, (sources, components, bins), and `activations`, (sources,
/// components, frames), contain the initial values.
void fit_ilrma(Spectrum spectrum, int n_iter, View<const float, 3> bases,
               View<const float, 3> activations, View<std::complex<float>, 3> filters);

/// Writes `sources[k, t, f]`, the sum over m of `filters[k, m, f] * spectrum[m, t, f]`.
template <class T>
void apply_filters(View<const std::complex<T>, 3> spectrum, View<const std::complex<T>, 3> filters,
                   View<std::complex<T>, 3> sources);

}  // namespace uwsep
