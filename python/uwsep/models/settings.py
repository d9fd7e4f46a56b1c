"""The base class of every network's settings. Reading them does not load PyTorch."""

from typing import Any, Self

from pydantic import Field

from uwsep.support.toml_files import Section


class NetworkSettings(Section):
    """A network's constructor arguments: a recipe's `[network]` table, stored in the model file.

    Stored models must open in later releases, so a new field needs a default that gives the
    previous behaviour.
    """

    sample_rate: float = Field(gt=0, le=10e6)
    """The sample rate of the network's input, in Hz."""

    def override_settings(self, overrides: dict[str, Any]) -> Self:
        """Return a validated copy with `overrides`, for a network that inherits from this one."""
        return self.model_validate(self.model_dump() | overrides)
