"""The recipe of the `stems` task. Field names and defaults are stored in run fingerprints."""

from typing import Annotated

from pydantic import Field, field_validator

from uwsep.models.stems.settings import StemSettings
from uwsep.simulation.generators.table import GENERATORS
from uwsep.support.toml_files import Section, check_choice
from uwsep.training.recipe import Recipe


class StemDataSettings(Section):
    """The `[data]` table. Names that aren't among the network's stems are ignored."""

    backgrounds: tuple[str, ...] = ("ship", "ambient")
    """Continuous stems. The others are mixed over them, often at a low SNR."""
    events: tuple[str, ...] = ("sonar", "impulsive", "biological")
    """Stems whose clips are separated from their stationary noise before they are mixed."""
    keep_stems: bool = False
    """Whether the stems of `start_from` stay, beside those of the subdirectories."""
    unsteady_noise: bool = False
    """Whether slow broadband changes of level in an event clip are noise, as wind is."""
    infer_events: bool = False
    """Whether a stem that is in neither list above is an event if its clips are intermittent."""
    diffuse: tuple[str, ...] = ("ambient",)
    """Stems that arrive from all directions, and so rarely get multipath interference."""
    reuse: int = Field(default=2, ge=1, le=256)
    """The approximate number of mixtures that use each source, up to `batch_size`."""
    buffer_steps: int = Field(default=0, ge=0, le=4096)
    """The steps for which a source stays available for mixing, if more than 4 × `reuse`."""
    masked: float = Field(default=0.0, ge=0, le=1)
    """The fraction of events that are attenuated to an in-band SNR of 0 to 10 dB."""
    weights: dict[str, Annotated[float, Field(gt=0)]] = Field(default_factory=dict)
    """The sampling weight of each stem. The default is 1."""
    synthetic: dict[str, dict[str, Annotated[float, Field(gt=0, le=1)]]] = Field(
        default_factory=dict
    )
    """By stem, the fraction of its sources from each kind of generator."""
    lowest: dict[str, Annotated[float, Field(ge=0, le=5e6)]] = Field(default_factory=dict)
    """By clip pattern, the frequency in Hz below which an event clip counts as background."""
    highest: dict[str, Annotated[float, Field(gt=0, le=5e6)]] = Field(default_factory=dict)
    """By clip pattern, the frequency in Hz above which an event clip counts as background."""
    adopt: dict[str, tuple[str, ...]] = Field(default_factory=dict)
    """By stem, patterns for clips in other subdirectories that are relabelled as that stem."""
    unlabelled: tuple[str, ...] = ()
    """Patterns for clips without events whose noise may belong to any of the background stems."""
    groups: dict[str, Annotated[float, Field(gt=0)]] = Field(default_factory=dict)
    """By clip pattern, the total sampling weight of a stem's matching recordings. Others have 1."""
    ultrasonic: dict[str, str] = Field(default_factory=dict)
    """By stem, the kind of generator that produces its sources above the network's band."""
    ultrasonic_clips: dict[str, tuple[str, ...]] = Field(default_factory=dict)
    """By stem, patterns for clips whose events above the network's band belong to that stem."""
    present: dict[str, tuple[str, ...]] = Field(default_factory=dict)
    """By stem, patterns for short clips that each hold a call, however faint."""
    absent: dict[str, tuple[str, ...]] = Field(default_factory=dict)
    """By stem, patterns for clips without that call. Both kinds train the event head."""
    validation: tuple[str, ...] | None = None
    """Patterns for the clips whose recordings are held out, overriding the directory's split."""
    validation_examples: int = Field(default=240, ge=3, le=100_000)

    @field_validator("synthetic")
    @classmethod
    def _validate_generator_kinds(
        cls, synthetic: dict[str, dict[str, float]]
    ) -> dict[str, dict[str, float]]:
        for fractions in synthetic.values():
            for kind in fractions:
                check_choice(kind, GENERATORS, "generator")
        return synthetic

    @field_validator("ultrasonic")
    @classmethod
    def _validate_ultrasonic_kinds(cls, ultrasonic: dict[str, str]) -> dict[str, str]:
        for kind in ultrasonic.values():
            check_choice(kind, GENERATORS, "generator")
        return ultrasonic


class StemRecipe(Recipe):
    """A recipe whose task is `stems`."""

    network: StemSettings = StemSettings()
    data: StemDataSettings = StemDataSettings()
