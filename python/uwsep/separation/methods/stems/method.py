"""Named stems from a trained network. Channels that receive the same sound share their masks."""

from collections.abc import Mapping
from functools import partial, reduce
from operator import iadd
from typing import Any, NamedTuple

import numpy as np

from uwsep.audio.recording import Recording
from uwsep.dsp.cell_filter import CellMasks
from uwsep.models.stems.model import StemModel
from uwsep.separation.methods.stems.background_split import (
    BACKGROUND_STEMS,
    BackgroundHistory,
    average_split,
    continue_split,
    copy_split,
    measure_backgrounds,
)
from uwsep.separation.methods.stems.band_edge import flatten_band_edge, select_cell_count
from uwsep.separation.methods.stems.channel_groups import group_channels
from uwsep.separation.methods.stems.clipping import find_clipped_frames
from uwsep.separation.methods.stems.estimator import MaskEstimate, MaskEstimator
from uwsep.separation.methods.stems.gaps import (
    fill_zero_runs,
    find_zero_runs,
    restore_gap_frames,
    select_valid_frames,
)
from uwsep.separation.methods.stems.infrasound import remove_infrasound
from uwsep.separation.methods.stems.recorder_gain import equalise_gain
from uwsep.separation.methods.stems.steady_tones import move_steady_tones
from uwsep.separation.methods.stems.ultrasonic import UltrasonicBand, compute_ultrasonic_weights
from uwsep.separation.separator import BlockResult, Separator, TrackLayout
from uwsep.separation.table import SHIPPED_MODEL
from uwsep.support.errors import InputError

DEFAULT_MODEL: str | None = SHIPPED_MODEL

_MIN_UNDISTURBED_FRACTION = 0.5  # of a block's frames, for an estimate from those alone


def get_track_layout(options: Mapping[str, Any], channel_count: int) -> TrackLayout:
    """Return one multichannel track for each stem of `options["model"]`."""
    stems = _validate_stem_model(options["model"]).settings.stems
    return TrackLayout(stems, is_multichannel=True)


def create_separator(recording: Recording, *, model: Any, device: str = "auto") -> Separator:
    """Separate a recording of any sample rate and channel count into the stems of `model`.

    Frequencies below 10 Hz go to the residual, as do those above the band of a model that has no
    `ultrasonic_cells`.
    """
    if not isinstance(model, StemModel):
        model = StemModel.from_network(_validate_stem_model(model))
    settings, sample_rate = model.settings, recording.sample_rate
    if not settings.ultrasonic_cells:  # masks for the unused bins would waste time and memory
        sample_rate = min(sample_rate, 2 * model.sample_rate)
    block_separator = _BlockSeparator(model, sample_rate, device)
    frame_count, hop = settings.context_frames, block_separator.transform.hop
    if settings.temporal_context:  # With its context, a block is a whole number of patches.
        block_frames, context_frames = frame_count, max(frame_count // 16, 8) - 1
    else:  # Such a network is more accurate on blocks of twice its training length.
        block_frames, context_frames = 2 * frame_count, frame_count // 4
    return Separator(
        names=settings.stems,
        separate_block=block_separator.separate_block,
        sample_rate=sample_rate,
        block_length=block_frames * hop,
        context_length=context_frames * hop,
        crossfade_length=context_frames // 2 * hop,
        has_independent_blocks=True,
        is_multichannel=True,
        transform=block_separator.transform,
        detectors=model.get_detectors(),
    )


class _ChannelGroup(NamedTuple):
    """Channels that share their masks in one block."""

    channels: list[int]
    band_masks: list[CellMasks]
    """The audible band's, then any ultrasonic band's."""
    activity: np.ndarray | None
    background_power: np.ndarray


class _BlockSeparator:
    """Separates blocks at one sample rate."""

    def __init__(self, model: StemModel, sample_rate: float, device: str) -> None:
        self.model, self.sample_rate = model, sample_rate
        self.estimator = MaskEstimator(model, device)
        self.cells, self.transform = model.cells.adapt_to_sample_rate(sample_rate)
        stems = model.settings.stems
        self.background_indices = [stems.index(x) for x in BACKGROUND_STEMS if x in stems]
        self.has_backgrounds = len(self.background_indices) == len(BACKGROUND_STEMS)
        self.ultrasonic_band = None
        n_fft = self.transform.n_fft
        if model.settings.ultrasonic_cells and sample_rate > model.sample_rate:
            crossover_hz = (self.cells.bin_count - 1) / self.cells.frame_duration_s
            self.ultrasonic_band = UltrasonicBand(self.estimator, sample_rate, crossover_hz)
            self.gains = 1 - compute_ultrasonic_weights(n_fft, sample_rate, crossover_hz)
        else:  # Rounding the FFT size up must not move a recording's top bins to the residual.
            is_in_band = np.arange(n_fft // 2 + 1) < self.cells.bin_count
            self.gains = (is_in_band | (sample_rate <= model.sample_rate)).astype(np.float32)

    def separate_block(self, samples: np.ndarray, _offset: int) -> BlockResult:
        """Return the stems and their activity in every channel, and the first channel's masks."""
        zero_runs = [find_zero_runs(channel, self.sample_rate) for channel in samples]
        recorded_samples = samples
        samples = remove_infrasound(fill_zero_runs(samples, zero_runs), self.sample_rate)
        power = self.cells.compute_power(samples, self.transform)
        if not power.max() < np.finfo(power.dtype).max / power.size:
            raise InputError(
                f"a peak amplitude of {np.abs(samples).max():.3g} overflows {samples.dtype} when "
                "squared, so scale the input down"
            )
        shape = len(self.model.settings.stems), len(samples)
        activity = np.empty((*shape, power.shape[1]), np.float32)
        groups = []
        for channels in group_channels(power):
            runs = np.concatenate([zero_runs[channel] for channel in channels])
            is_clipped = find_clipped_frames(
                recorded_samples[channels[0]], self.transform, power.shape[1]
            )
            groups.append(group := self._estimate_group(samples, channels, power, runs, is_clipped))
            if group.activity is not None:
                activity[:, channels] = group.activity[:, None]
        return BlockResult(
            partial(_synthesise_stems, samples, groups),
            lambda: groups[0].band_masks[0].expand_to_bins().astype(samples.dtype, copy=False),
            activity if self.model.settings.event_head else None,
            partial(self._apply_history, groups) if self.has_backgrounds else None,
        )

    def _apply_history(
        self,
        groups: list[_ChannelGroup],
        previous_histories: dict[int, BackgroundHistory] | None,
        duration_s: float,
    ) -> dict[int, BackgroundHistory]:
        """Average each group's split of the background, and return each channel's history."""
        histories: dict[int, BackgroundHistory] = {}
        indices = self.background_indices
        for channels, (audible, *ultrasonic), _, power in groups:
            history = previous_histories[channels[0]] if previous_histories else None
            history = average_split(audible.values, indices, power, history, duration_s)
            histories |= dict.fromkeys(channels, history)
            for masks in ultrasonic:
                continue_split(masks.values, audible.values, indices)
        return histories

    def _estimate_group(
        self,
        samples: np.ndarray,
        channels: list[int],
        power: np.ndarray,
        zero_runs: np.ndarray,
        is_clipped: np.ndarray,
    ) -> _ChannelGroup:
        power = power[channels].sum(axis=0)
        peak_power = power.max() or 1
        power /= peak_power
        is_valid = select_valid_frames(power, zero_runs, self.transform)
        estimate = self._estimate_masks(power[is_valid], is_clipped[is_valid])
        estimate = restore_gap_frames(estimate, is_valid)
        background_power = measure_backgrounds(estimate.masks, power, self.background_indices)
        background_power *= float(peak_power) / len(channels)
        masks = CellMasks(self.transform, estimate.masks, self.cells.edges, self.gains)
        if self.ultrasonic_band is None:
            return _ChannelGroup(channels, [masks], estimate.activity, background_power)
        ultrasonic_masks, activity = self.ultrasonic_band.estimate_masks(
            samples[channels], is_valid
        )
        if activity is not None and estimate.activity is not None:
            activity = np.maximum(activity, estimate.activity)
        return _ChannelGroup(channels, [masks, ultrasonic_masks], activity, background_power)

    def _estimate_masks(self, power: np.ndarray, is_clipped: np.ndarray) -> MaskEstimate:
        """Run the network on the cells that `power` occupies, equalising it in place."""
        is_undisturbed = ~(equalise_gain(power) | is_clipped)
        edge_cells = flatten_band_edge(power, self.cells)
        cell_count = select_cell_count(power, edge_cells, self.model.settings.cropped_cells)
        estimate = self.estimator.estimate_masks(power[:, :cell_count])
        if self.has_backgrounds and _MIN_UNDISTURBED_FRACTION < is_undisturbed.mean() < 1:
            # The split rests on faint cues, so a second pass omits the frames that would upset it.
            masks = self.estimator.estimate_masks(power[is_undisturbed, :cell_count]).masks
            copy_split(estimate.masks, masks, is_undisturbed, self.background_indices)
        hop_duration_s = self.transform.hop / self.sample_rate
        move_steady_tones(estimate.masks, power, self.model.settings.stems, hop_duration_s)
        return estimate


def _synthesise_stems(
    samples: np.ndarray, groups: list[_ChannelGroup], start: int, stop: int
) -> np.ndarray:
    """Return `(stems, channels, stop - start)`, from the masks of each group of channels."""

    def filter_bands(channel_samples: np.ndarray, band_masks: list[CellMasks]) -> np.ndarray:
        return reduce(iadd, (x.filter_samples(channel_samples, start, stop) for x in band_masks))

    first_masks = groups[0].band_masks
    if len(groups) == 1:
        return filter_bands(samples, first_masks)
    audio = np.empty((len(first_masks[0].values), len(samples), stop - start), samples.dtype)
    for channels, band_masks, *_ in groups:
        for index in channels:
            audio[:, index, None] = filter_bands(samples[index, None], band_masks)
    return audio


def _validate_stem_model(model: Any) -> Any:
    if model.method != "stems":
        raise InputError(f"this model is for method {model.method!r}, and has no stems")
    return model
