"""`beamform`: track each source's direction, then apply a multichannel Wiener filter."""

import math
import os
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from uwsep.audio.dead_channels import report_dead_channels
from uwsep.audio.recording import Recording
from uwsep.doa.array_properties import estimate_array_properties, get_blind_array_properties
from uwsep.doa.estimator import DoaEstimator
from uwsep.doa.geometry import MAX_APERTURE_TIME_S, MIN_APERTURE_TIMES_PER_FRAME, ArrayGeometry
from uwsep.doa.position_check import check_positions, has_negligible_delays
from uwsep.doa.positions import load_positions
from uwsep.doa.trajectories import RESOLVED_STRENGTH
from uwsep.dsp.fft_sizes import round_fft_size
from uwsep.dsp.transform import Transform
from uwsep.separation.methods.beamform.block_filter import BlockFilter
from uwsep.separation.methods.beamform.report import build_details
from uwsep.separation.separator import BlockResult, Separator, TrackLayout, make_source_names
from uwsep.support.checks import validate_integer, validate_positive_number
from uwsep.support.errors import InputError

DEFAULT_MODEL: str | None = None

MAX_SOURCES = 16
_MAX_ESTIMATED_SOURCES = 6
_MAX_CHANNELS = 16  # The filter's cost is cubic in the channel count.
_FRAME_DURATION_S, _APERTURE_TIMES_PER_FRAME = 0.128, 16
_DEFAULT_MAX_FFT_SIZE, _MAX_FFT_SIZE = 1 << 14, 1 << 17
_MAX_FRAME_SAMPLES = 1 << 22  # over all channels, where the aperture needs over `_MAX_FFT_SIZE`
_MIN_APERTURE_PHASE_RAD = 0.1  # across the array, at the Nyquist frequency


def get_track_layout(options: Mapping[str, Any], channel_count: int) -> TrackLayout:
    """Return the maximum set of tracks. The sources may outnumber the channels."""
    return TrackLayout(make_source_names(options.get("n_sources", _MAX_ESTIMATED_SOURCES)))


def create_separator(
    recording: Recording,
    *,
    n_sources: int | None = None,
    positions: ArrayLike | os.PathLike | None = None,
    sound_speed: float = 1500.0,
    n_fft: int | None = None,
    n_iter: int = 16,
) -> Separator:
    """Track the sources of `recording`, and return the filter that separates them.

    Args:
        recording: Two or more synchronously sampled channels.
        n_sources: The number of tracks. By default, it is estimated.
        positions: x, y and z in metres for each channel, or a CSV file of them.
        sound_speed: In m/s.
        n_fft: The frame length in samples. The default is 128 ms, or more for an aperture above
            12 m.
        n_iter: The number of updates of each source's power in each bin.
    """
    recording.check_multichannel("beamform")
    n_iter = validate_integer(n_iter, "n_iter", maximum=1000)
    sound_speed = validate_positive_number(sound_speed, "sound_speed")
    if n_sources is not None:
        n_sources = validate_integer(n_sources, "n_sources", maximum=MAX_SOURCES)
    if n_fft is not None:
        n_fft = validate_integer(n_fft, "n_fft", minimum=16, maximum=_MAX_FFT_SIZE)
    if positions is None:
        properties = get_blind_array_properties(recording)
    else:
        geometry = ArrayGeometry.from_positions(load_positions(positions, recording), sound_speed)
        _check_aperture(geometry, recording, sound_speed)
        properties = estimate_array_properties(recording, geometry)
        max_delay_s = 1.5 * geometry.aperture_time_s + 1 / recording.sample_rate
        if max(properties.median_delay_s, properties.long_delay_s) > max_delay_s:
            _check_positions_by_blind_tracking(recording, geometry)

    active_channels = report_dead_channels(recording, properties.is_active)
    active_geometry = properties.geometry.select_channels(active_channels)
    channels = active_channels[active_geometry.choose_nonuniform_channels(_MAX_CHANNELS)]
    geometry = properties.geometry.select_channels(channels)
    reference_channel = int(channels[0])
    if len(channels) < 2 or geometry.aperture_time_s == 0:
        return _create_passthrough_separator(
            recording, reference_channel, n_sources or 1, has_positions=positions is not None
        )

    estimator = _track_sources(recording, channels, geometry, n_fft, n_sources)
    if (
        geometry.offsets_s is None
        and (delay_span_s := estimator.tracker.estimate_max_delay()) > 6 * geometry.aperture_time_s
    ):
        # The loudest source was at broadside, so the aperture was greatly underestimated.
        prior_geometry = ArrayGeometry(recording.channel_count, delay_span_s)
        properties = estimate_array_properties(recording, prior_geometry)
        geometry = properties.geometry.select_channels(channels)
        estimator = _track_sources(recording, channels, geometry, n_fft, n_sources)
    sources = estimator.tracker.select_sources(
        n_sources or _MAX_ESTIMATED_SOURCES, only_significant=not n_sources
    )
    if geometry.offsets_s is not None:
        check_positions(geometry, sources, recording.name)
        if has_negligible_delays(geometry, sources):
            _check_positions_by_blind_tracking(recording, properties.geometry)
    n_sources = n_sources or max(len(sources), 1)
    resolved_count = sum(strength >= RESOLVED_STRENGTH for _, strength in sources)
    if resolved_count < n_sources:
        warnings.warn(
            f"{recording.name}: {resolved_count} of {n_sources} sources were resolved by "
            "direction; the others have no bearing, and may be absent, on one bearing, or too low "
            "in frequency for an array this small",
            stacklevel=2,
        )
    details = build_details(
        estimator, sources, n_sources, channels, active_channels, recording.channel_count
    )
    if positions is not None:
        details.setdefault("bearings", [None] * n_sources)
    trajectories, transform = [trajectory for trajectory, _ in sources], estimator.transform
    block_filter = BlockFilter(
        sources=trajectories,
        interferers=estimator.tracker.select_interferers(trajectories),
        channels=channels,
        geometry=geometry,
        transform=transform,
        sample_rate=recording.sample_rate,
        n_iter=n_iter,
    )
    return Separator(
        names=make_source_names(n_sources),
        separate_block=lambda samples, start: BlockResult(block_filter(samples, start, n_sources)),
        sample_rate=recording.sample_rate,
        block_length=96 * transform.hop,
        context_length=8 * transform.hop,
        crossfade_length=4 * transform.hop,
        reference_channel=reference_channel,
        details=details,
    )


def _track_sources(
    recording: Recording,
    channels: np.ndarray,
    geometry: ArrayGeometry,
    n_fft: int | None,
    n_sources: int | None,
) -> DoaEstimator:
    n_fft = _choose_n_fft(recording, geometry, n_fft)
    estimator = DoaEstimator(recording, channels, geometry, Transform(n_fft, n_fft // 2))
    estimator.track_sources(n_sources or 1, n_sources + 2 if n_sources else _MAX_ESTIMATED_SOURCES)
    return estimator


def _check_positions_by_blind_tracking(recording: Recording, geometry: ArrayGeometry) -> None:
    """Verify `geometry` on delays that are too long or too short for a search that assumes it."""
    properties = get_blind_array_properties(recording)
    (channels,) = np.nonzero(properties.is_active)
    if len(channels) < 2:
        return
    channels = channels[
        geometry.select_channels(channels).choose_nonuniform_channels(_MAX_CHANNELS)
    ]
    blind_geometry = properties.geometry.select_channels(channels)
    tracker = _track_sources(recording, channels, blind_geometry, None, None).tracker
    sources = tracker.select_sources(_MAX_ESTIMATED_SOURCES, only_significant=True)
    if (subarray := geometry.select_channels(channels)).aperture_time_s:
        check_positions(subarray, sources, recording.name)


def _check_aperture(geometry: ArrayGeometry, recording: Recording, sound_speed: float) -> None:
    aperture_m = geometry.aperture_time_s * sound_speed
    min_aperture_m = _MIN_APERTURE_PHASE_RAD / (np.pi * recording.sample_rate) * sound_speed
    if aperture_m < min_aperture_m:
        raise InputError(
            f"the array's aperture is {aperture_m:.2g} m, too small to resolve directions in "
            f"{recording.name} at {recording.sample_rate:,} Hz (minimum {min_aperture_m:.2g} m): "
            "check that the positions are in metres, or use method 'stems'"
        )
    if geometry.aperture_time_s > MAX_APERTURE_TIME_S:
        raise InputError(
            f"the array's aperture is {aperture_m:,.0f} m, above the limit of "
            f"{MAX_APERTURE_TIME_S * sound_speed:,.0f} m: check that the positions are in metres"
        )


def _choose_n_fft(recording: Recording, geometry: ArrayGeometry, n_fft: int | None) -> int:
    """Return a frame length far above the delays, or raise `InputError` if there is none.

    By default it also exceeds the echoes, and is far below the recording's length.
    """
    sample_rate, aperture_time_s = recording.sample_rate, geometry.aperture_time_s
    min_length = math.ceil(MIN_APERTURE_TIMES_PER_FRAME * aperture_time_s * sample_rate)
    cause = f"sound takes {aperture_time_s:.3g} s to cross the array"
    if min_length > max(recording.frame_count, 16):
        raise InputError(
            f"{recording.name} is {recording.frame_count / sample_rate:.3g} s long, but {cause}: "
            f"give at least {min_length / sample_rate:.3g} s, and any positions in metres"
        )
    if min_length * geometry.channel_count > _MAX_FRAME_SAMPLES:
        max_sample_rate = sample_rate * _MAX_FRAME_SAMPLES // (min_length * geometry.channel_count)
        raise InputError(
            f"{cause}, which is too many samples of {recording.name}: resample it to at most "
            f"{max_sample_rate:,.0f} Hz, and give any positions in metres"
        )
    if n_fft is not None:
        if n_fft < min_length:
            raise InputError(f"n_fft is {n_fft}, but {cause}: omit it, or use {min_length} or more")
        return n_fft
    frame_length = max(
        min(_FRAME_DURATION_S * sample_rate, _DEFAULT_MAX_FFT_SIZE),
        _APERTURE_TIMES_PER_FRAME * aperture_time_s * sample_rate,
        64,
    )
    max_length = min(recording.frame_count / 24, _MAX_FFT_SIZE)
    return round_fft_size(max(min(frame_length, max_length), min_length, 16))


def _create_passthrough_separator(
    recording: Recording, channel: int, n_sources: int, *, has_positions: bool
) -> Separator:
    """Return a separator that copies `channel`, the only active one, to the first track."""

    def separate_block(samples: np.ndarray, _start: int) -> BlockResult:
        return BlockResult(np.pad(samples[[channel]], ((0, n_sources - 1), (0, 0))))

    warnings.warn(
        f"{recording.name} has one active hydrophone, so source_1 is a copy of channel {channel}",
        stacklevel=2,
    )
    unknown_delays = [[None] * recording.channel_count] * n_sources
    details = {"reference_channel": channel, "delays": unknown_delays}
    return Separator(
        names=make_source_names(n_sources),
        separate_block=separate_block,
        sample_rate=recording.sample_rate,
        block_length=1 << 16,
        context_length=0,
        reference_channel=channel,
        details=details | ({"bearings": [None] * n_sources} if has_positions else {}),
    )
