"""Filtering, ordering and sampling the events of a session, and estimating their precision."""

import math
from datetime import UTC, datetime
from typing import Literal, NamedTuple

import numpy as np
from pydantic import BaseModel, ConfigDict, FiniteFloat

from uwsep.annotations.raven import Box
from uwsep.annotations.results import Event
from uwsep.review.session import ReviewSession

_STRATUM_COUNT = 10
_Z_95 = 1.96
_ROW_DTYPE = np.dtype(
    [(name, float) for name in ("begin_s", "end_s", "timestamp", "low_hz", "high_hz", "rank")]
    + [(name, int) for name in ("recording", "channel", "stem", "label")]
)


class EventFilter(BaseModel):
    """A query on the events. Every condition that is set must hold.

    Attributes:
        label: The analyst's label, or for an unreviewed event the model's.
        file: A substring of the recording's path, in any letter case.
        low_hz, high_hz: A band that the event overlaps.
        begin_s, end_s: A time range within each file that the event overlaps.
        begin_time, end_time: A range of clock times that contains the event's start.
        min_rank, max_rank: A range of confidences, or of scores if the tables have none.
        order: `"sample"` takes one random event from each confidence stratum in turn.
    """

    model_config = ConfigDict(extra="forbid")

    status: Literal["all", "unreviewed", "accepted", "rejected"] = "all"
    stem: str | None = None
    label: str | None = None
    file: str | None = None
    low_hz: FiniteFloat | None = None
    high_hz: FiniteFloat | None = None
    begin_s: FiniteFloat | None = None
    end_s: FiniteFloat | None = None
    begin_time: datetime | None = None
    end_time: datetime | None = None
    min_rank: FiniteFloat | None = None
    max_rank: FiniteFloat | None = None
    order: Literal["highest", "lowest", "time", "sample"] = "highest"


class PrecisionRow(NamedTuple):
    """The events at or above `threshold`. The estimate is None until each stratum has a verdict."""

    threshold: float
    event_count: int
    reviewed_count: int
    accepted_count: int
    precision: float | None
    interval: tuple[float, float] | None


class EventIndex:
    """The events of a session as NumPy columns, so that a query takes milliseconds.

    Attributes:
        has_confidence: Whether events are ranked by `Confidence`, as opposed to `Score`.
    """

    def __init__(self, session: ReviewSession) -> None:
        self._session = session
        self.has_confidence = any(event.confidence is not None for event in session.results.events)
        self._codes: dict[str, int] = {"": 0}
        self._rows = np.empty(0, _ROW_DTYPE)
        ranks = self._get_rows()["rank"][: session.detected_count]
        self._thresholds = _select_thresholds(ranks[np.isfinite(ranks)], self.has_confidence)

    def get_rank(self, event: Event) -> float | None:
        """Return the value that orders `event`: its confidence or its score."""
        return event.confidence if self.has_confidence else event.score

    def get_recording_index(self, event_id: int) -> int:
        """Return the index of an event's recording in the results."""
        return int(self._get_rows()["recording"][event_id])

    def find_event_ids(self, recording_index: int, region: Box) -> list[int]:
        """Return the events on the channel of `region` that overlap its time range."""
        rows, session = self._get_rows(), self._session
        mask = (rows["recording"] == recording_index) & (rows["channel"] == region.channel_index)
        mask &= (rows["end_s"] >= region.begin_s) & (rows["begin_s"] <= region.end_s)
        event_ids = np.flatnonzero(mask).tolist()
        return [i for i in event_ids if i < session.detected_count or i in session.verdicts]

    def select_event_ids(self, query: EventFilter) -> list[int]:
        """Return the IDs of the events that match `query`, in its order."""
        rows, session = self._get_rows(), self._session
        is_reviewed, is_accepted, labels = self._get_verdict_columns()
        mask = self._match_attributes(query)
        mask[session.detected_count :] &= is_reviewed[session.detected_count :]
        mask &= {
            "all": np.True_,
            "unreviewed": ~is_reviewed,
            "accepted": is_accepted,
            "rejected": is_reviewed & ~is_accepted,
        }[query.status]
        if query.label is not None:
            mask &= labels == self._codes.get(query.label, -1)
        if query.min_rank is not None:
            mask &= rows["rank"] >= query.min_rank
        if query.max_rank is not None:
            mask &= rows["rank"] <= query.max_rank
        event_ids = np.flatnonzero(mask)
        if query.order == "sample":
            return self._order_as_sample(event_ids).tolist()
        if query.order == "time":
            order = np.lexsort((rows["begin_s"][event_ids], rows["recording"][event_ids]))
        else:
            sign = -1 if query.order == "highest" else 1
            order = np.argsort(sign * rows["rank"][event_ids], kind="stable")
        return event_ids[order].tolist()

    def estimate_precision(self, query: EventFilter) -> list[PrecisionRow]:
        """Return the precision above each threshold, ignoring the status and rank of `query`.

        Each stratum is weighted by its event count, since an analyst reviews strata unevenly.
        With `query.label`, only an event that was accepted with that label is a true positive.
        """
        rows = self._get_rows()
        is_reviewed, is_accepted, labels = self._get_verdict_columns()
        mask = self._match_attributes(query) & np.isfinite(rows["rank"])
        mask[self._session.detected_count :] = False
        if query.label is not None:
            code = self._codes.get(query.label, -1)
            mask &= (rows["label"] == code) | (rows["label"] == 0)
            is_accepted &= labels == code
        strata = self._get_strata(rows["rank"])
        counts = np.array(
            [
                np.bincount(strata[mask & condition], minlength=len(self._thresholds))
                for condition in (np.True_, is_reviewed, is_accepted)
            ]
        )
        return [
            _estimate_stratified_precision(float(threshold), counts[:, index:])
            for index, threshold in enumerate(self._thresholds)
            if counts[0, index]
        ][::-1]

    def _get_rows(self) -> np.ndarray:
        """Return a row for each event, after appending those that the session has gained."""
        if new_events := self._session.events[len(self._rows) :]:
            indices = {recording: i for i, recording in enumerate(self._session.results.recordings)}
            new_rows = [
                (
                    *(event.box.begin_s, event.box.end_s, _get_timestamp(event.time)),
                    *(event.box.low_hz, event.box.high_hz),
                    math.nan if (rank := self.get_rank(event)) is None else rank,
                    *(indices[event.recording], event.box.channel_index),
                    *(self._intern_text(event.stem), self._intern_text(event.label)),
                )
                for event in new_events
            ]
            self._rows = np.concatenate([self._rows, np.array(new_rows, _ROW_DTYPE)])
        return self._rows

    def _intern_text(self, text: str) -> int:
        return self._codes.setdefault(text, len(self._codes))

    def _get_verdict_columns(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return whether each event is reviewed and accepted, and its effective label's code."""
        labels, verdicts = self._get_rows()["label"].copy(), self._session.verdicts
        accepted = {key: v for key, v in verdicts.items() if v.decision == "accepted"}
        is_reviewed, is_accepted = np.zeros((2, len(labels)), bool)
        is_reviewed[list(verdicts)] = is_accepted[list(accepted)] = True
        labels[list(accepted)] = [self._intern_text(verdict.label) for verdict in accepted.values()]
        return is_reviewed, is_accepted, labels

    def _match_attributes(self, query: EventFilter) -> np.ndarray:
        """Return the mask of the conditions on the stem, file, band and time."""
        rows = self._get_rows()
        mask = np.ones(len(rows), bool)
        if query.stem is not None:
            mask &= rows["stem"] == self._codes.get(query.stem, -1)
        if query.file:
            recordings = self._session.results.recordings
            is_match = [query.file.casefold() in r.stored_path.casefold() for r in recordings]
            mask &= np.array(is_match, bool)[rows["recording"]]
        for lower_column, upper_column, minimum, maximum in (
            ("low_hz", "high_hz", query.low_hz, query.high_hz),
            ("begin_s", "end_s", query.begin_s, query.end_s),
        ):
            if minimum is not None:
                mask &= rows[upper_column] >= minimum
            if maximum is not None:
                mask &= rows[lower_column] <= maximum
        if query.begin_time:
            mask &= rows["timestamp"] >= _get_timestamp(query.begin_time)
        if query.end_time:
            mask &= rows["timestamp"] <= _get_timestamp(query.end_time)
        return mask

    def _get_strata(self, ranks: np.ndarray) -> np.ndarray:
        return np.maximum(np.searchsorted(self._thresholds, ranks, "right") - 1, 0)

    def _order_as_sample(self, event_ids: np.ndarray) -> np.ndarray:
        """Shuffle each stratum with a fixed seed, and interleave the strata from the highest."""
        random_keys = np.random.default_rng(0).random(len(self._rows))[event_ids]
        strata = self._get_strata(self._rows["rank"][event_ids])
        order = np.lexsort((random_keys, strata))
        event_ids, strata = event_ids[order], strata[order]
        index_in_stratum = np.arange(len(strata)) - np.searchsorted(strata, strata)
        return event_ids[np.lexsort((-strata, index_in_stratum))]


def _select_thresholds(ranks: np.ndarray, is_confidence: bool) -> np.ndarray:
    """Return the strata's lower bounds: round steps of confidence up to 1, or deciles of score."""
    if not len(ranks):
        return np.zeros(1)
    fractions = np.arange(_STRATUM_COUNT) / _STRATUM_COUNT
    if not is_confidence:
        return np.unique(np.floor(np.quantile(ranks, fractions)))
    span = next((span for span in (0.1, 0.2, 0.5) if ranks.min() >= 1 - span), 1)
    return np.round(1 - span + span * fractions, 2)


def _get_timestamp(time: datetime | None) -> float:
    """Return the seconds on the clock as displayed, whether or not its zone is known."""
    return time.replace(tzinfo=UTC).timestamp() if time else math.nan


def _estimate_stratified_precision(threshold: float, counts: np.ndarray) -> PrecisionRow:
    """Combine `(events, reviewed, accepted)` by stratum, with a 95% Wilson score interval."""
    event_counts, reviewed_counts, accepted_counts = counts[:, counts[0] > 0]
    totals = counts.sum(axis=1).tolist()
    row = PrecisionRow(threshold, totals[0], totals[1], totals[2], None, None)
    if not reviewed_counts.all():
        return row
    weights = event_counts / row.event_count
    precision = float(weights @ (accepted_counts / reviewed_counts))
    effective_count = 1 / float(weights**2 @ (1 / reviewed_counts))  # Kish's effective sample size
    shrinkage = _Z_95**2 / effective_count
    centre = (precision + shrinkage / 2) / (1 + shrinkage)
    radius = math.sqrt(shrinkage * (precision * (1 - precision) + shrinkage / 4)) / (1 + shrinkage)
    return row._replace(precision=precision, interval=(centre - radius, centre + radius))
