"""The settings of the stem network. Reading them does not load PyTorch."""

import operator
import re
from typing import Any, Self

from pydantic import Field, field_validator, model_validator

from uwsep.models.settings import NetworkSettings
from uwsep.models.stems.detector_settings import DetectorSettings

ANIMAL_STEM, SONAR_STEM = "biological", "sonar"
DEFAULT_STEMS = ("ship", SONAR_STEM, "impulsive", ANIMAL_STEM, "ambient")
PATCH_SIZE = 16
"""The frames and cells that one token of the bottleneck covers."""
EVENT_FRAME_STRIDE = 4
"""The frames in each time step of the event head."""
HEAD_WIDTH = 32
"""The channels of each attention head."""
ULTRASONIC_SLOWDOWN = 512_000 / 48_000
"""The factor by which ultrasound is slowed down, which turns frames of 128 ms into 12 ms."""
MIN_ULTRASONIC_PATCHES = 2
"""The fewest patches of cells in which the network reads ultrasound."""
_RESERVED_NAMES = ("residual", "input")


class StemSettings(NetworkSettings):
    """The `[network]` table of a stems recipe."""

    sample_rate: float = Field(default=48_000, gt=0, le=10e6)
    n_fft: int = Field(default=3072, ge=256, le=65_536, multiple_of=4)
    cells: int = Field(default=256, ge=32, le=1024, multiple_of=32)
    context_frames: int = Field(default=256, ge=32, le=2048, multiple_of=32)
    stems: tuple[str, ...] = Field(default=DEFAULT_STEMS, min_length=2, max_length=32)
    widths: tuple[int, int, int, int] = (32, 64, 96, 160)
    attention_blocks: int = Field(default=4, ge=0, le=32)
    dimensions: int = Field(default=16, ge=2, le=256)
    energy_detectors: bool = False
    dropout: float = Field(default=0.0, ge=0, lt=1)
    # These are stored only if set, so that the hash of a model without them stays the same.
    quantile_floor: bool = Field(default=False, exclude_if=operator.not_)
    """Whether the noise floor comes from a quantile over time, instead of from the mean."""
    temporal_context: bool = Field(default=False, exclude_if=operator.not_)
    """Whether each convolutional block also sees its features averaged over time."""
    event_head: bool = Field(default=False, exclude_if=operator.not_)
    """Whether the network estimates the probability that each stem is active."""
    cropped_cells: tuple[int, ...] = Field(default=(), exclude_if=operator.not_)
    """Smaller cell counts that the network is trained on, and uses for narrowband input."""
    ultrasonic_cells: int = Field(default=0, ge=0, multiple_of=PATCH_SIZE, exclude_if=operator.not_)
    """The number of top cells in which the network is trained on slowed-down ultrasound."""
    detectors: tuple[DetectorSettings, ...] = Field(
        default=(), max_length=256, exclude_if=operator.not_
    )
    """The detectors that `adapt_model` has added. A recipe doesn't set them."""

    @model_validator(mode="after")
    def _validate_detectors(self) -> Self:
        if not all(
            x.outputs and {y.stem for y in x.outputs} <= set(self.stems) for x in self.detectors
        ):
            raise ValueError("each of detectors must have outputs, all for the network's stems")
        return self

    @property
    def first_ultrasonic_cell(self) -> int:
        """The index of the lowest of the `ultrasonic_cells`."""
        return self.cells - self.ultrasonic_cells

    def override_settings(self, overrides: dict[str, Any]) -> Self:
        if overrides.get("cells", self.cells) != self.cells:  # The inherited ranges don't apply.
            overrides = {"cropped_cells": (), "ultrasonic_cells": 0} | overrides
        return super().override_settings(overrides)

    @model_validator(mode="after")
    def _validate_cell_ranges(self) -> Self:
        if self.ultrasonic_cells >= self.cells or any(
            count % PATCH_SIZE or not 0 < count < self.cells for count in self.cropped_cells
        ):
            raise ValueError(
                f"cropped_cells={list(self.cropped_cells)} and ultrasonic_cells="
                f"{self.ultrasonic_cells} must be multiples of {PATCH_SIZE} below "
                f"cells={self.cells}"
            )
        return self

    @field_validator("stems")
    @classmethod
    def _validate_stem_names(cls, stems: tuple[str, ...]) -> tuple[str, ...]:
        """Require names that are valid and distinct as file names on every platform."""
        for stem in stems:
            if not re.fullmatch(r"\w[\w \-.()&+']*", stem) or stem.lower() in _RESERVED_NAMES:
                raise ValueError(
                    f"{stem!r} is not a valid stem name: use letters, digits, spaces and hyphens, "
                    "and neither 'residual' nor 'input'"
                )
        if len({stem.lower() for stem in stems}) < len(stems):
            raise ValueError(f"stem names must be unique, ignoring case, not {list(stems)}")
        return stems

    @field_validator("widths")
    @classmethod
    def _validate_widths(cls, widths: tuple[int, ...]) -> tuple[int, ...]:
        if not all(8 <= width <= 1024 for width in widths) or widths[-1] % HEAD_WIDTH:
            raise ValueError(
                f"widths must be from 8 to 1024, and the last a multiple of {HEAD_WIDTH}, "
                f"not {list(widths)}"
            )
        return widths
