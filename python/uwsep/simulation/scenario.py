"""The schema of a scenario: the TOML file that specifies a dataset's examples."""

import math
import os
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from uwsep.datasets.splits import DEFAULT_SPLIT_WEIGHTS
from uwsep.simulation.sections.channel import ChannelSection
from uwsep.simulation.sections.mixing import AnyMixing, InstantaneousMixing
from uwsep.simulation.sections.noise import NoiseSection
from uwsep.simulation.sections.source import SourceSection
from uwsep.support.errors import InputError
from uwsep.support.toml_files import Section, find_toml, load_toml

SHIPPED_SCENARIO_DIRECTORY = Path(__file__).with_name("scenarios")
VERSION = 1
MAX_EXAMPLE_BYTES = 1 << 30

SplitWeight = Annotated[float, Field(ge=0, le=1e12)]
OneOrMore = BeforeValidator(lambda value: value if isinstance(value, list | tuple) else [value])


class Splits(Section):
    """The relative number of examples in each split. The weights need not sum to 1."""

    train: SplitWeight = 0
    validation: SplitWeight = 0
    test: SplitWeight = 0

    @model_validator(mode="after")
    def _check_nonzero_weight(self) -> Self:
        if not any(weight for _, weight in self):
            raise InputError("at least one of train, validation and test must be above 0")
        return self

    def compute_cycle(self) -> list[str]:
        """Return a repeating sequence of splits, so that assignment is independent of `count`."""
        total = sum(weight for _, weight in self)
        slot_counts = {
            split: max(1, round(1000 * weight / total)) for split, weight in self if weight
        }
        divisor = math.gcd(*slot_counts.values())
        slots = [
            ((slot + 0.5) / count, split)
            for split, count in slot_counts.items()
            for slot in range(count // divisor)
        ]
        return [split for _, split in sorted(slots)]


class Scenario(Section):
    """A complete scenario. docs/simulating.md describes each key."""

    format_version: int = Field(VERSION, ge=1)
    sample_rate: int = Field(ge=10, le=4_000_000)
    samples: int | None = Field(None, ge=1)
    seconds: float | None = Field(None, gt=0, le=1e6)
    recordings: Annotated[list[str], OneOrMore] = Field([], exclude=True)
    shard_size: int | None = Field(None, ge=1, le=100_000)
    splits: Splits = Splits(**DEFAULT_SPLIT_WEIGHTS)
    sources: list[SourceSection] = Field(min_length=1, max_length=64)
    mixing: Annotated[list[AnyMixing], OneOrMore] = Field([InstantaneousMixing()], min_length=1)
    channel: ChannelSection | None = None
    noise: NoiseSection | None = None

    @model_validator(mode="before")
    @classmethod
    def _check_format_version(cls, table: Any) -> Any:
        version = table.get("format_version") if isinstance(table, dict) else None
        if isinstance(version, int) and version > VERSION:
            raise InputError(
                f"format_version is {version}, but the maximum is {VERSION}: upgrade uwsep"
            )
        return table

    @field_validator("sample_rate", "samples", "seconds", "shard_size", mode="before")
    @classmethod
    def _reject_booleans(cls, value: Any) -> Any:
        if isinstance(value, bool):
            raise InputError("should be a number, not true or false")
        return value

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if (self.samples is None) == (self.seconds is None):
            raise InputError("specify an example's length as either samples or seconds")
        if self.sample_count < 1:
            raise InputError(f"seconds is {self.seconds:g}, which is less than one sample")
        for mixing in self.mixing:
            mixing.check_source_count(len(self.sources))
            if mixing.channel_count != self.channel_count:
                raise InputError("every [[mixing]] table must have the same number of channels")
        if self.channel:
            self.channel.check_channel_count(self.channel_count)
        if len({name.lower() for name in self.source_names}) < len(self.source_names):
            raise InputError(f"source names must be unique: {', '.join(self.source_names)}")
        if self.example_bytes * (self.shard_size or 1) > MAX_EXAMPLE_BYTES:
            raise InputError("a shard would be above the limit of 1 GiB: shorten the examples")
        return self

    @property
    def sample_count(self) -> int:
        """The number of samples in an example."""
        return self.samples or round((self.seconds or 0) * self.sample_rate)

    @property
    def channel_count(self) -> int:
        return self.mixing[0].channel_count

    @property
    def example_bytes(self) -> int:
        return 4 * self.sample_count * (self.channel_count + len(self.sources))

    @property
    def source_names(self) -> list[str]:
        """Each source's name: by default its kind, numbered if several have that kind."""
        kind_counts = Counter(source.kind for source in self.sources)
        return [
            source.name
            or (source.kind if kind_counts[source.kind] == 1 else f"{source.kind}-{number}")
            for number, source in enumerate(self.sources, 1)
        ]


def load_scenario(scenario: str | os.PathLike[str] | Mapping[str, Any]) -> Scenario:
    """Read a scenario from a TOML file, the name of a shipped one, or a dict of the same keys."""
    parsed_scenario = load_toml(scenario, Scenario, SHIPPED_SCENARIO_DIRECTORY, "scenario")
    if isinstance(scenario, Mapping):
        return parsed_scenario
    directory = find_toml(scenario, SHIPPED_SCENARIO_DIRECTORY, "scenario").parent
    recordings = [str(directory / Path(path).expanduser()) for path in parsed_scenario.recordings]
    return parsed_scenario.model_copy(update={"recordings": recordings})
