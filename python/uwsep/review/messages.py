"""The validated requests of the review page."""

from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, StringConstraints, model_validator

from uwsep.annotations.raven import Box

Name = Annotated[
    str,
    StringConstraints(strip_whitespace=True, max_length=200, pattern=r"^[^\p{Cc}\p{Zl}\p{Zp}]*$"),
]


class Message(BaseModel):
    """A JSON body or a query string."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, frozen=True)


class Region(Message):
    """A time and frequency range on one channel of a recording."""

    recording: int = Field(ge=0)
    channel: int = Field(ge=0)
    begin_s: float = Field(ge=0, le=1e9)
    end_s: float = Field(ge=0, le=1e9)
    low_hz: float = Field(default=0, ge=0)
    high_hz: float = Field(ge=1, le=1e7)
    stem: Name = ""
    """The track. For an excerpt, "" is the mixture."""

    @model_validator(mode="after")
    def _check_bounds(self) -> Self:
        if self.end_s <= self.begin_s or self.high_hz <= self.low_hz:
            raise ValueError("end_s must exceed begin_s, and high_hz must exceed low_hz")
        return self

    @property
    def box(self) -> Box:
        """The bounds of the region."""
        return Box(self.begin_s, self.end_s, self.low_hz, self.high_hz, self.channel)


class SpectrogramRequest(Region):
    """Each step of `resolution` doubles the frame length."""

    resolution: int = Field(default=0, ge=-4, le=4)


class AudioRequest(Region):
    """`speed` scales both the tempo and the pitch."""

    speed: float = Field(default=1, ge=1 / 64, le=64)


class VerdictRequest(Message):
    """A `decision` of None clears the verdict, and a `label` of None keeps the label."""

    event: int
    decision: Literal["accepted", "rejected"] | None
    label: Name | None = None


class UndoRequest(Message):
    """`change` is the ID that saving a verdict returned."""

    change: int


class CompletionRequest(Message):
    """Sets or clears the mark that a recording is fully reviewed."""

    recording: int = Field(ge=0)
    is_complete: bool
