"""`waveform`: a trained network that estimates the sources before the propagation channel."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike

from uwsep.audio.calibration import estimate_dc_offset, full_scale_db_to_gain, gain_to_full_scale_db
from uwsep.audio.recording import Recording
from uwsep.models.devices import move_to_device
from uwsep.models.network import Network
from uwsep.models.waveform.network import WaveformNetwork
from uwsep.separation.separator import BlockResult, Separator, TrackLayout
from uwsep.support.errors import InputError

DEFAULT_MODEL: str | None = None

_BLOCK_LENGTH = 1 << 15
_EXCERPT_LENGTH, _EXCERPT_COUNT = 1 << 13, 16
# Samples whose RMS is within this factor of the training range are interpreted as pascals.
_LEVEL_TOLERANCE_FACTOR = 3


def get_track_layout(options: Mapping[str, Any], channel_count: int) -> TrackLayout:
    """Return one single-channel track for each of the model's sources."""
    return TrackLayout(_validate_waveform_network(options["model"]).settings.names)


def create_separator(
    recording: Recording,
    *,
    model: Network,
    n_sources: int | None = None,
    full_scale_db: ArrayLike | None = None,
    device: str = "auto",
) -> Separator:
    """Run RANN, a baseline or the physics model. Tracks are in the first channel's units.

    Args:
        recording: With the channels that the model was trained on, in the same order.
        model: From a recipe such as `rann-ships` or `physics`.
        n_sources: If given, it must equal the model's source count.
        full_scale_db: The calibration. If None, samples within 10 dB of the training levels are
            interpreted as pascals, and others are scaled to the training mixtures' RMS.
        device: The device that runs the network.
    """
    network = move_to_device(_validate_waveform_network(model), device)
    channel_count, names = model.settings.channels, model.settings.names
    if recording.channel_count != channel_count:
        raise InputError(
            f"the model was trained on {channel_count} channels, but {recording.name} has "
            f"{recording.channel_count}: select {channel_count}, or train a model on "
            f"{recording.channel_count}"
        )
    if n_sources not in (None, len(names)):
        raise InputError(f"the model gives {len(names)} sources, not {n_sources}: omit n_sources")
    excerpts = list(recording.iterate_excerpts(_EXCERPT_LENGTH, _EXCERPT_COUNT))
    dc_offset = estimate_dc_offset(excerpts, recording)
    if full_scale_db is None:
        rms = np.sqrt(np.square(np.concatenate(excerpts, axis=1) - dc_offset).mean())
        gains = np.full(channel_count, _infer_gain(float(rms), network.scaling))
    else:
        gains = full_scale_db_to_gain(full_scale_db, recording)

    def separate_block(samples: np.ndarray, _start: int) -> BlockResult:
        centred_samples = samples - dc_offset
        if not centred_samples.any():  # The network's biases would give non-zero output.
            return BlockResult(np.zeros((len(names), samples.shape[1]), samples.dtype))
        pressure_pa = torch.from_numpy(centred_samples * gains[:, None])
        pressure_pa = pressure_pa.to(network.device, torch.float32)
        try:
            with torch.inference_mode():
                sources_pa = network.estimate(pressure_pa[None])[0].cpu().numpy()
        except InputError as error:
            raise InputError(
                f"the model can't invert the channel of {recording.name}, so check full_scale_db: "
                f"{error}"
            ) from None
        return BlockResult((sources_pa / gains[0]).astype(samples.dtype))

    context_length = network.margin
    return Separator(
        names=names,
        separate_block=separate_block,
        sample_rate=network.sample_rate,
        block_length=max(_BLOCK_LENGTH // context_length, 4) * context_length,
        context_length=context_length,
        has_residual=False,
        details={"full_scale_db": gain_to_full_scale_db(gains)},
    )


def _validate_waveform_network(model: Network) -> WaveformNetwork:
    if not isinstance(model, WaveformNetwork):
        raise InputError(f"this model is for method {model.method!r}, not 'waveform'")
    return model


def _infer_gain(rms: float, scaling: dict[str, float]) -> float:
    """Return the pascals per sample unit of an uncalibrated recording with this `rms`."""
    min_rms = scaling["quietest"] / _LEVEL_TOLERANCE_FACTOR
    max_rms = scaling["loudest"] * _LEVEL_TOLERANCE_FACTOR
    return 1.0 if min_rms <= rms <= max_rms or not rms else scaling["mixture_rms"] / rms
