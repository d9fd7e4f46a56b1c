"""Binary masks from level and phase differences between hydrophones (Chen et al., section 2)."""

from collections.abc import Callable
from typing import Any, get_args

import numpy as np

from uwsep.audio.dead_channels import detect_quiet_channels, report_dead_channels
from uwsep.audio.recording import Recording, RecordingSelection
from uwsep.doa.long_delays import measure_longest_delay
from uwsep.dsp.clustering import find_nearest_centres, k_means
from uwsep.dsp.directions import compute_direction_masks
from uwsep.dsp.features import FeatureForm, compute_features
from uwsep.dsp.fft_sizes import round_fft_size
from uwsep.dsp.transform import Transform
from uwsep.dsp.windows import Window
from uwsep.separation.methods.spatial.bin_sampling import sample_bins
from uwsep.separation.methods.spatial.fit import fit_directions
from uwsep.separation.methods.spatial.noise_floor import NoiseFloor
from uwsep.separation.separator import (
    BlockResult,
    Separator,
    get_default_track_layout,
    make_source_names,
)
from uwsep.support.checks import validate_integer, validate_positive_number
from uwsep.support.errors import InputError
from uwsep.support.parallel.thread_limits import limit_threads

DEFAULT_MODEL: str | None = None
get_track_layout = get_default_track_layout

_FRAME_DURATION_S = 0.032
_MAX_FFT_SIZE = 1 << 18
_FRAMES_PER_TILE = 16  # as in the compiled kernels
_BLOCK_SAMPLES = 1 << 19  # over all channels
_MAX_PLAIN_BINS = 1 << 24  # over all channels
_PLAIN_EXCERPT_COUNT = 16
_GOOD_FIT = 0.9  # the fraction of the sampled bins' power that the directions explain


def create_separator(
    recording: Recording,
    *,
    n_sources: int,
    spacing: float | None = None,
    sound_speed: float = 1500.0,
    n_fft: int | None = None,
    hop: int | None = None,
    window: Window = "hann",
    features: FeatureForm = "polar",
    plain: bool = False,
    seed: int = 0,
) -> Separator:
    """Estimate one direction per source, for the whole recording.

    Args:
        recording: Two or more channels.
        n_sources: The number of tracks, which may exceed the channel count.
        spacing: The maximum distance from the first hydrophone to another, in metres. If None,
            it is estimated.
        sound_speed: In m/s.
        n_fft: By default 32 ms, or longer for low frequencies and for long delays.
        hop: By default `n_fft // 4`.
        window: As for `stft`.
        features: `"polar"` (eq. 7–9) or `"complex"` (eq. 10–12).
        plain: Use the paper's method unmodified: all bins are clustered with equal weight, and
            the masks are applied to the first channel.
        seed: For the initialisation of the clustering.
    """
    recording.check_multichannel("spatial")
    sample_rate, channel_count = recording.sample_rate, recording.channel_count
    samples_per_metre = sample_rate / validate_positive_number(sound_speed, "sound_speed")
    spacing_delay = None
    if spacing is not None:
        spacing_delay = validate_positive_number(spacing, "spacing") * samples_per_metre
    if features not in get_args(FeatureForm):
        raise InputError(f"features must be 'polar' or 'complex', not {features!r}")
    rng = np.random.default_rng(seed)

    def estimate_noise_floor(fft_size: int) -> tuple[Transform, NoiseFloor]:
        transform = Transform(fft_size, fft_size // 4 if hop is None else hop, window)
        # After a kernel, OpenMP's idle threads busy-wait for longer than these short steps take.
        with limit_threads(1):
            return transform, NoiseFloor(recording, transform)

    frame_length = max(_FRAME_DURATION_S * sample_rate, 16 * (spacing_delay or 0), 128)
    default_n_fft = round_fft_size(min(frame_length, _MAX_FFT_SIZE))
    fft_size = default_n_fft if n_fft is None else validate_integer(n_fft, "n_fft", minimum=8)
    if spacing_delay is not None and spacing_delay > fft_size / 2:
        raise InputError(
            f"spacing={spacing} m implies delays of {spacing_delay:.0f} samples, more than half "
            f"of n_fft={fft_size}: give spacing in metres, or raise n_fft"
        )
    transform, noise_floor = estimate_noise_floor(fft_size)
    max_fft_size = min(16 * default_n_fft, _MAX_FFT_SIZE, recording.frame_count / 12)
    if n_fft or hop:
        max_fft_size = fft_size
    if 4 * fft_size <= max_fft_size and noise_floor.low_bin_power_fraction > 0.2:
        fft_size *= 4
        transform, noise_floor = estimate_noise_floor(fft_size)

    threshold = noise_floor.compute_threshold_for_count(n_sources)
    bins = sample_bins(recording, transform, threshold, rng)
    # A channel is dead if its level is far below the others, and it dominates no sampled bin.
    is_quiet = detect_quiet_channels(noise_floor.channel_levels)
    dominates_a_bin = np.abs(bins.vectors).max(axis=1) > 0.5
    active_channels = report_dead_channels(recording, ~is_quiet | dominates_a_bin)
    if has_dead_channels := len(active_channels) < channel_count:
        recording = RecordingSelection(recording, active_channels.tolist(), 0, None)
        bins = bins._replace(vectors=bins.vectors[active_channels])
        _, noise_floor = estimate_noise_floor(fft_size)
    while True:
        with limit_threads(1):
            directions = fit_directions(bins, n_sources, spacing_delay, features, rng)
        max_delay = spacing_delay or float(np.abs(directions.delays).max())
        if spacing_delay or 4 * fft_size > max_fft_size or max_delay < fft_size / 10:
            break
        fft_size *= 4  # A frame must be far longer than the delays.
        transform, noise_floor = estimate_noise_floor(fft_size)
        threshold = noise_floor.compute_threshold_for_count(n_sources)
        bins = sample_bins(recording, transform, threshold, rng)

    if directions.compute_similarity(bins).max(axis=0).sum() < _GOOD_FIT * len(bins.bin_indices):
        _check_delays_within_range(recording, fft_size, spacing_delay, samples_per_metre)

    reference_channel = int(active_channels[0])
    details: dict[str, Any] = {
        "spacing": max_delay / samples_per_metre,
        "n_fft": fft_size,
        "reference_channel": reference_channel,
    }
    if plain:
        # With negligible delays φ is only noise, which normalising by a long delay suppresses.
        max_delay = spacing_delay or (max_delay if max_delay > 0.5 else fft_size)
        apply_masks = _fit_plain_masks(recording, transform, n_sources, max_delay, features, seed)
    else:
        estimates = {"gains": directions.gains, "delays": directions.delays / sample_rate}
        for key, values in estimates.items():
            table = np.full((n_sources, channel_count), None)
            table[:, active_channels] = values.tolist()
            details[key] = table.tolist()
        steering = directions.compute_steering_vectors(np.fft.rfftfreq(fft_size))
        threshold = noise_floor.compute_threshold_for_directions(steering, rng)
        steering_by_bin = np.ascontiguousarray(steering.transpose(2, 0, 1))

        def apply_masks(samples: np.ndarray) -> BlockResult:
            audio, masks = compute_direction_masks(samples, transform, steering_by_bin, threshold)
            return BlockResult(audio, masks)

    def separate_block(samples: np.ndarray, _start: int) -> BlockResult:
        return apply_masks(samples[active_channels] if has_dead_channels else samples)

    context_frames = -(-fft_size // transform.hop)
    # With its context, a block fills a whole number of tiles.
    samples_per_tile = recording.channel_count * transform.hop * _FRAMES_PER_TILE
    tile_count = max(_BLOCK_SAMPLES // samples_per_tile, 2 * context_frames)
    return Separator(
        names=make_source_names(n_sources),
        separate_block=separate_block,
        sample_rate=sample_rate,
        block_length=(_FRAMES_PER_TILE * tile_count - 2 * context_frames - 1) * transform.hop,
        context_length=context_frames * transform.hop,
        has_independent_blocks=True,
        reference_channel=reference_channel,
        transform=transform,
        details=details,
    )


def _check_delays_within_range(
    recording: Recording, n_fft: int, spacing_delay: float | None, samples_per_metre: float
) -> None:
    """Raise `InputError` if a delay between the channels exceeds those that the fit searched."""
    pairs = [(0, channel) for channel in range(1, recording.channel_count)]
    delay = measure_longest_delay(recording, pairs) * recording.sample_rate
    max_delay = n_fft / 4 if spacing_delay is None else min(2.2 * spacing_delay + 1, n_fft / 2)
    if delay > max_delay:
        raise InputError(
            f"{recording.name} has a delay of {delay / recording.sample_rate:.3g} s between "
            f"channels, but method 'spatial' searched up to {max_delay / recording.sample_rate:.3g}"
            f" s: use method 'beamform', or a spacing of at least {delay / samples_per_metre:.3g} m"
        )


def _fit_plain_masks(
    recording: Recording,
    transform: Transform,
    n_sources: int,
    max_delay: float,
    form: FeatureForm,
    seed: int,
) -> Callable[[np.ndarray], BlockResult]:
    """Run K-means on unweighted bins, and return a function that masks a block's first channel."""
    frequencies = np.fft.rfftfreq(transform.n_fft)

    def compute_flat_features(spectrum: np.ndarray) -> np.ndarray:
        features = compute_features(spectrum, frequencies, max_delay, form, 0)
        return features.reshape(-1, features.shape[-1])

    bins_per_frame = recording.channel_count * len(frequencies)
    frames_per_excerpt = max(_MAX_PLAIN_BINS // (_PLAIN_EXCERPT_COUNT * bins_per_frame), 4)
    excerpts = recording.iterate_excerpts(frames_per_excerpt * transform.hop, _PLAIN_EXCERPT_COUNT)
    points = np.concatenate([compute_flat_features(transform.stft(x)) for x in excerpts])
    is_nonzero = points.any(axis=1)  # Eq. 7 is 0 / 0 in digital silence.
    weights = is_nonzero if is_nonzero.any() else None
    centres, *_ = k_means(points, n_sources, sample_weight=weights, random_state=seed)

    def apply_masks(samples: np.ndarray) -> BlockResult:
        spectrum = transform.stft(samples)
        labels = find_nearest_centres(compute_flat_features(spectrum), centres)
        labels = labels.reshape(spectrum.shape[1:])
        masks = labels == np.arange(n_sources, dtype=labels.dtype)[:, None, None]
        return BlockResult(transform.istft(spectrum[0], samples.shape[-1], masks), masks)

    return apply_masks
