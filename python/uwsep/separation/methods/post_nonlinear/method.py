"""`post-nonlinear`: invert the bubble channel, then demix blindly. It needs no training."""

from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from uwsep.audio.calibration import (
    broadcast_to_channels,
    estimate_dc_offset,
    full_scale_db_to_gain,
    gain_to_full_scale_db,
)
from uwsep.audio.dead_channels import detect_active_channels, report_dead_channels
from uwsep.audio.excerpts import select_excerpts
from uwsep.audio.recording import Recording
from uwsep.audio.resampling import resample_audio
from uwsep.channel.arguments import validate_distance, validate_level_db
from uwsep.channel.propagation import back_propagate, context_samples
from uwsep.channel.steepness import check_reversibility
from uwsep.channel.water import BubblyWater
from uwsep.models.devices import is_cpu_device, resolve_device
from uwsep.separation.bss.joint_diagonalisation import estimate_demixing_matrix
from uwsep.separation.methods.post_nonlinear.blind_gain import estimate_gain
from uwsep.separation.separator import (
    BlockResult,
    Separator,
    get_default_track_layout,
    make_source_names,
)
from uwsep.support.errors import InputError

DEFAULT_MODEL: str | None = None
get_track_layout = get_default_track_layout

_ACCURACY_DB = 40
_MIN_BLOCK_LENGTH = 1 << 16
_EXCERPT_LENGTH, _EXCERPT_COUNT = 1 << 12, 8
_MAX_ATTENUATION_NEPERS = 4.6  # 40 dB
_LINEAR_PEAK_PA = 1e-3  # a peak pressure at which propagation is linear in any water


def create_separator(
    recording: Recording,
    *,
    water: BubblyWater,
    distances: ArrayLike,
    n_sources: int | None = None,
    full_scale_db: ArrayLike | None = None,
    max_gain_db: float = 0.0,
    device: str = "auto",
) -> Separator:
    """Invert x = f(As), where f is each channel's path through bubbles (Song et al., figure 1).

    Each track is a source's bubble-free image at the reference channel, in that channel's units.

    Args:
        recording: Time-aligned channels, at least `n_sources` of them.
        water: The propagation medium.
        distances: The path length through `water` in metres, per channel or one for all.
        n_sources: By default, the channel count.
        full_scale_db: The calibration. If None, it is estimated for each channel.
        max_gain_db: The maximum attenuation to compensate, which amplifies noise equally.
        device: The device that runs the back-propagation.

    Examples:
        >>> import numpy as np, uwsep
        >>> ships = 60 * np.sin(np.outer([0.16, 0.27], np.arange(4000)))
        >>> distances = [8000, 9000]
        >>> mixture = uwsep.propagate([[1, 0.3], [0.5, 1]] @ ships, 4000, distances)
        >>> result = uwsep.separate(mixture, 4000, water=uwsep.BubblyWater(), distances=distances)
        >>> bool(uwsep.evaluate(ships, result)["si_sdr"].min() > 25)
        True
    """
    if not isinstance(water, BubblyWater):
        raise InputError(f"water must be a uwsep.BubblyWater, not {water!r:.60}")
    distances_m = validate_distance(broadcast_to_channels(distances, "distances", recording))
    gains = None if full_scale_db is None else full_scale_db_to_gain(full_scale_db, recording)
    max_gain_db = validate_level_db(max_gain_db, "max_gain_db", 0, 120)
    device = "cpu" if is_cpu_device(device) else str(resolve_device(device))
    n_sources = n_sources or recording.channel_count
    if n_sources > recording.channel_count:
        raise InputError(
            "method 'post-nonlinear' separates no more sources than channels, but "
            f"n_sources={n_sources} and {recording.name} has {recording.channel_count}: "
            "reduce n_sources"
        )

    sample_rate = _choose_sample_rate(recording.sample_rate, water, distances_m.min())
    excerpt_length = round(_EXCERPT_LENGTH * recording.sample_rate / sample_rate)
    input_excerpts = select_excerpts(recording, excerpt_length, _EXCERPT_COUNT)
    active_channels = report_dead_channels(recording, detect_active_channels(input_excerpts))
    dc_offset = estimate_dc_offset(input_excerpts, recording)
    excerpts = [
        resample_audio(excerpt - dc_offset, recording.sample_rate, sample_rate)
        for excerpt in input_excerpts
    ]
    if not all(excerpt.size for excerpt in excerpts):
        raise InputError(
            f"{recording.name} has too few samples to separate: use a longer recording"
        )
    if gains is None:
        gains = np.zeros(recording.channel_count)
        for channel in active_channels:
            signals = [excerpt[channel] for excerpt in excerpts]
            gains[channel] = estimate_gain(
                signals, sample_rate, distances_m[channel], water, device
            )
    peak_amplitudes = np.abs(np.concatenate(excerpts, axis=1)).max(axis=1)
    linear_gains = _LINEAR_PEAK_PA / np.where(peak_amplitudes > 0, peak_amplitudes, 1)
    active_gains = np.where(gains > 0, gains, linear_gains)[active_channels, None]
    active_distances_m = distances_m[active_channels]
    run_back_propagation = partial(
        back_propagate, max_gain_db=max_gain_db, accuracy_db=_ACCURACY_DB, device=device
    )

    def invert_channel(samples: np.ndarray) -> np.ndarray:
        received_pa = (samples[active_channels] * active_gains).astype(np.float32)
        try:
            check_reversibility(received_pa, sample_rate, active_distances_m, water)
            restored_pa = run_back_propagation(received_pa, sample_rate, active_distances_m, water)
        except InputError as error:
            raise InputError(
                f"the channel of {recording.name} can't be inverted, so check full_scale_db, "
                f"distances and water: {error}"
            ) from None
        return restored_pa / active_gains

    linear_excerpts = [invert_channel(excerpt) for excerpt in excerpts]
    demixing_matrix = np.zeros((n_sources, len(active_channels)))
    fitted_matrix = estimate_demixing_matrix(linear_excerpts, n_sources)
    demixing_matrix[: len(fitted_matrix)] = fitted_matrix
    excerpt_is_full_recording = (
        len(input_excerpts) == 1 and input_excerpts[0].shape[1] == recording.frame_count
    )

    def separate_block(samples: np.ndarray, _start: int) -> BlockResult:
        is_cached = excerpt_is_full_recording and samples.shape == excerpts[0].shape
        linear_mixture = linear_excerpts[0] if is_cached else invert_channel(samples - dc_offset)
        return BlockResult((demixing_matrix @ linear_mixture).astype(samples.dtype))

    peak_pa = float((gains * peak_amplitudes).max())
    channel_context_length = context_samples(sample_rate, distances_m.max(), water, peak=peak_pa)
    reference_channel = int(active_channels[0])
    return Separator(
        names=make_source_names(n_sources),
        separate_block=separate_block,
        sample_rate=sample_rate,
        block_length=max(_MIN_BLOCK_LENGTH, 16 * channel_context_length),
        context_length=2 * channel_context_length,
        crossfade_length=channel_context_length,
        reference_channel=reference_channel,
        has_residual=False,
        details={
            "full_scale_db": gain_to_full_scale_db(gains),
            "reference_channel": reference_channel,
        },
    )


def _choose_sample_rate(input_sample_rate: float, water: BubblyWater, distance_m: float) -> float:
    """Return a sample rate that covers the passband of `water` over `distance_m`.

    Above that band a recording contains only self-noise, which would dominate the cost of
    back-propagation.
    """
    frequencies_hz = np.geomspace(input_sample_rate / 2048, input_sample_rate / 2, 200)
    attenuation_nepers = -water.excess_wavenumber(frequencies_hz).imag * distance_m
    passband_hz = frequencies_hz[attenuation_nepers < _MAX_ATTENUATION_NEPERS]
    min_sample_rate = float(np.ceil(2.2 * passband_hz.max(initial=frequencies_hz[0])))
    return min_sample_rate if min_sample_rate < 0.8 * input_sample_rate else input_sample_rate
