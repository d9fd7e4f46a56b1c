"""The contract between a separation method and the block driver."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np

from uwsep.audio.recording import Recording
from uwsep.dsp.transform import Transform
lazy from uwsep.models.stems.detector import Detector

RESIDUAL = "residual"
"""The name of the track that holds the input minus the sum of the sources."""


class TrackLayout(NamedTuple):
    """The tracks that a method will return, from which a batch is planned before any work."""

    names: tuple[str, ...]
    """The source names. A method that estimates the source count returns a prefix of these."""
    is_multichannel: bool = False
    """Whether each track has every input channel, as in `Separator.is_multichannel`."""
    is_estimate: bool = False
    """Whether the tracks may have any other names."""


class BlockResult(NamedTuple):
    """The output of `Separator.separate_block`."""

    audio: np.ndarray | Callable[[int, int], np.ndarray]
    """`(sources, samples)` or `(sources, channels, samples)`, with the length of the block.

    It may be a function from `start` and `stop` to that part. The driver then requests only the
    samples that it keeps, in parts of bounded size.
    """
    masks: np.ndarray | Callable[[], np.ndarray] | None = None
    """`(sources, bins, frames)` on the separator's `transform`, or a function that returns them."""
    activity: np.ndarray | None = None
    """`(sources, channels, frames)` on `transform`: the log-odds that a source has an event."""
    apply_history: Callable[[Any, float], Any] | None = None
    """Adjusts what `audio` and `masks` will return, if they are functions, to the earlier blocks.

    The driver calls it in time order, even when blocks run concurrently. It takes the preceding
    block's return value, or None, and the seconds that this block adds.
    """


@dataclass(frozen=True, kw_only=True)
class Separator:
    """A method fitted to one recording. Lengths are in samples at `sample_rate`."""

    names: tuple[str, ...]
    separate_block: Callable[[np.ndarray, int], BlockResult]
    """Takes `(channels, samples)` and the index of its first sample."""
    sample_rate: float
    """The method's working sample rate. The driver resamples if the recording's differs."""
    block_length: int
    """New samples per block. A block starts at a multiple of this, minus `context_length`."""
    context_length: int
    """Samples added on each side, where the recording has them, and trimmed from the output."""
    extra_past_length: int = 0
    """Samples added before a block in addition to `context_length`. They add no latency."""
    crossfade_length: int = 0
    """Samples of the context over which one block's output crossfades into the next one's."""
    has_independent_blocks: bool = False
    """Whether blocks may run concurrently on threads. Otherwise they run in time order."""
    is_multichannel: bool = False
    """Whether tracks have every channel, or are the source images at `reference_channel`."""
    reference_channel: int = 0
    """The index of the input channel at which single-channel sources are estimated."""
    has_residual: bool = True
    """False for methods that invert a propagation channel, whose tracks don't sum to the input."""
    transform: Transform | None = None
    """The STFT of the masks. `block_length` and `context_length` are multiples of its hop."""
    detectors: "Sequence[Detector]" = ()  # noqa: UP037  # Evaluating it would load PyTorch.
    """Those of an adapted model, for the events table."""
    details: dict[str, Any] = field(default_factory=dict)
    """JSON-serialisable estimates, such as `"bearings"`. Read after the last block."""

    @property
    def track_names(self) -> list[str]:
        """The source names, followed by `RESIDUAL` if the method has a residual."""
        return [*self.names, *[RESIDUAL] * self.has_residual]


@runtime_checkable
class SeparationMethod(Protocol):
    """The interface of each module that `table.METHODS` lists."""

    DEFAULT_MODEL: str | None
    """The shipped model to load when the `model` option is absent."""

    def get_track_layout(self, options: Mapping[str, Any], channel_count: int) -> TrackLayout:
        """Return the tracks that `create_separator` produces for these validated `options`."""

    def create_separator(self, recording: Recording, **options: Any) -> Separator:
        """Fit the method to `recording`.

        The keyword-only parameters are the options that users may pass. `n_sources`, `positions`,
        `model`, `device`, `seed` and `full_scale_db` are passed only if the signature has them.
        The function may sample the recording to estimate global parameters, such as cluster
        centres, so that each source stays on one track.
        """


def make_source_names(n_sources: int) -> tuple[str, ...]:
    """Return the names of unlabelled sources: `source_1`, `source_2` and so on."""
    return tuple(f"source_{index + 1}" for index in range(n_sources))


def get_default_track_layout(options: Mapping[str, Any], channel_count: int) -> TrackLayout:
    """Return `n_sources` numbered single-channel tracks, or by default one per input channel."""
    return TrackLayout(make_source_names(options.get("n_sources", channel_count)))
