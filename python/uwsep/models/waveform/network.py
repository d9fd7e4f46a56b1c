"""The base class of networks that map a mixture's waveform to its sources' waveforms."""

from typing import Annotated, Self

from pydantic import Field, model_validator
from torch import Tensor

from uwsep.models.network import Network, NetworkSettings
from uwsep.support.text import FILE_NAME_PATTERN

TrackName = Annotated[str, Field(pattern=FILE_NAME_PATTERN)]


class WaveformSettings(NetworkSettings):
    """The keys of `[network]` that training takes from the dataset."""

    sample_rate: float = Field(default=4000, gt=0, le=10e6)
    channels: int = Field(default=2, ge=1, le=256)
    names: tuple[TrackName, ...] = Field(
        default=("source_1", "source_2"), min_length=1, max_length=64
    )

    @model_validator(mode="after")
    def _check_unique_names(self) -> Self:
        if len({name.casefold() for name in self.names}) < len(self.names):
            raise ValueError(
                f"names must be unique, ignoring case, but are {', '.join(self.names)}"
            )
        return self


class WaveformNetwork(Network):
    """Maps `(batch, channels, samples)` to `(batch, sources, samples)`, both in pascals.

    `scaling` holds levels of the training data in pascals: the overall, minimum and maximum RMS of
    its mixtures (`mixture_rms`, `quietest`, `loudest`), and the peak of its sources.
    """

    method = "waveform"

    def __init__(self, settings: WaveformSettings) -> None:
        super().__init__(settings)
        self.scaling = dict.fromkeys(["mixture_rms", "quietest", "loudest", "source_peak"], 1.0)

    @property
    def margin(self) -> int:
        """The number of input samples on each side that affect a sample of `estimate`.

        Excluding its margins, a chunk that starts at a multiple of this matches the full signal.
        """
        raise NotImplementedError

    def estimate(self, mixture: Tensor) -> Tensor:
        """Return the sources for inference, which may cost more than a training pass."""
        return self(mixture)

    def fit(self, mixtures: Tensor, sources: Tensor) -> None:
        """Set every parameter that can be estimated from examples without gradient descent."""
        power = mixtures.double().square().mean((1, 2))
        self.scaling = {
            "mixture_rms": power.mean().sqrt().item(),
            "quietest": power[power > 0].min().sqrt().item(),
            "loudest": power.max().sqrt().item(),
            "source_peak": sources.abs().max().item(),
        }
