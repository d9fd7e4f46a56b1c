"""Shared steps of the blind linear methods: fit filters to excerpts, then apply them throughout.

One set of filters for the whole recording leaves no discontinuity at block boundaries, and no
source permutation between blocks.
"""

from collections.abc import Callable

import numpy as np

from uwsep.audio.dead_channels import detect_active_channels, report_dead_channels
from uwsep.audio.excerpts import compute_peak_amplitude, remove_dc_offset, select_excerpts
from uwsep.audio.recording import Recording
from uwsep.dsp.demixing import apply_filters
from uwsep.dsp.fft_sizes import round_fft_size
from uwsep.dsp.transform import Transform
from uwsep.separation.separator import BlockResult, Separator, make_source_names
from uwsep.support.checks import validate_integer
from uwsep.support.errors import InputError

MAX_ITERATIONS = 100_000
_FRAME_DURATION_S = 0.064
_DEFAULT_MAX_FFT_SIZE, _MAX_FFT_SIZE = 1 << 13, 1 << 17
_MIN_EXCERPTS, _MAX_EXCERPTS, _HOPS_PER_EXCERPT = 4, 16, 128
_MAX_SAMPLES = 1 << 23  # over all channels and excerpts


def select_fitting_excerpts(
    recording: Recording, method: str, n_sources: int, excerpt_length: int
) -> tuple[list[np.ndarray], np.ndarray]:
    """Return excerpts of the active channels, scaled to ±1, and those channels' indices."""
    recording.check_multichannel(method)
    if n_sources > recording.channel_count:
        raise InputError(
            f"method {method!r} separates no more sources than channels, but n_sources={n_sources} "
            f"and {recording.name} has {recording.channel_count}: use 'beamform' or 'spatial'"
        )
    excerpt_count = _MAX_SAMPLES // (excerpt_length * recording.channel_count)
    excerpt_count = int(np.clip(excerpt_count, _MIN_EXCERPTS, _MAX_EXCERPTS))
    excerpts = select_excerpts(recording, excerpt_length, excerpt_count)
    active_channels = report_dead_channels(recording, detect_active_channels(excerpts))
    # ILRMA weights silence as much as signal, so excerpts 40 dB below the loudest are excluded.
    amplitudes = [np.ptp(excerpt, axis=1).max() for excerpt in excerpts]
    excerpts = [
        excerpt
        for excerpt, amplitude in zip(excerpts, amplitudes, strict=True)
        if amplitude >= max(amplitudes) / 100
    ]
    scale = max(map(compute_peak_amplitude, excerpts))
    scaled_excerpts = [remove_dc_offset(excerpt[active_channels] / scale) for excerpt in excerpts]
    return scaled_excerpts, active_channels


def create_demixing_separator(
    recording: Recording,
    method: str,
    n_sources: int,
    n_fft: int | None,
    fit_filters: Callable[[np.ndarray, int], np.ndarray],
) -> Separator:
    """Return a separator whose filters are `fit_filters(spectrum, source_count)`."""
    if n_fft is None:
        frame_length = min(_FRAME_DURATION_S * recording.sample_rate, _DEFAULT_MAX_FFT_SIZE)
        n_fft = round_fft_size(max(min(frame_length, recording.frame_count / 16), 16))
    n_fft = validate_integer(n_fft, "n_fft", minimum=4, maximum=_MAX_FFT_SIZE)
    transform = Transform(n_fft, n_fft // 4)
    excerpt_length = _HOPS_PER_EXCERPT * transform.hop
    excerpts, active_channels = select_fitting_excerpts(
        recording, method, n_sources, excerpt_length
    )
    spectra = [transform.stft(excerpt.astype(np.float32, copy=False)).mT for excerpt in excerpts]
    spectrum = spectra[0] if len(spectra) == 1 else np.concatenate(spectra, axis=1)
    filters = np.zeros((n_sources, recording.channel_count, n_fft // 2 + 1), np.complex64)
    fitted_filters = fit_filters(spectrum.mT, min(n_sources, len(active_channels)))
    filters[: len(fitted_filters), active_channels] = fitted_filters
    # The filters are fitted without the DC offset and could amplify it. It goes to the residual.
    dc_offset = recording.read(0, excerpt_length).mean(axis=1, keepdims=True)

    def separate_block(samples: np.ndarray, _start: int) -> BlockResult:
        source_spectra = apply_filters(transform.stft(samples - dc_offset), filters)
        return BlockResult(transform.istft(source_spectra, samples.shape[-1]))

    reference_channel = int(active_channels[0])
    return Separator(
        names=make_source_names(n_sources),
        separate_block=separate_block,
        sample_rate=recording.sample_rate,
        block_length=max(1024 // recording.channel_count, 32) * transform.hop,
        context_length=5 * transform.hop,
        reference_channel=reference_channel,
        details={"reference_channel": reference_channel},
    )
