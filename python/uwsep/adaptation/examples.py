"""Turning annotations into training and held-out examples."""

import math
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from uwsep.adaptation.annotations import Annotation, AudioSource
from uwsep.audio.reading import open_recording
from uwsep.support.errors import InputError
from uwsep.support.text import normalise_keyword

MIN_EXAMPLE_COUNT = 5
"""The fewest calls of a label, or rejected events, that are learned."""
_MAX_EXAMPLE_COUNT = 1000  # of each label, of rejected events, and of background segments
_HELD_OUT_FRACTION = 0.2
_MAX_HELD_OUT_COUNT = 50
_MIN_SEGMENT_S = 2.0
_SEGMENT_MARGIN_S = 0.25  # between a background segment and a box, for reverberation


class AnnotationIndex:
    """Finds the annotations of a recording that overlap a time range."""

    def __init__(self, annotations: Iterable[Annotation]) -> None:
        self._annotations: dict[AudioSource, list[Annotation]] = defaultdict(list)
        for annotation in annotations:
            self._annotations[annotation.source].append(annotation)
        self._times_s = {
            source: np.array([(x.box.begin_s, x.box.end_s) for x in entries]).T
            for source, entries in self._annotations.items()
        }

    def find_overlaps(self, source: AudioSource, begin_s: float, end_s: float) -> list[Annotation]:
        """Return those on any channel of `source`."""
        if source not in self._times_s:
            return []
        begins_s, ends_s = self._times_s[source]
        indices = np.flatnonzero((begins_s < end_s) & (ends_s > begin_s))
        return [self._annotations[source][index] for index in indices]


def assign_labels(
    annotations: list[Annotation], event_stems: Sequence[str], default_stem: str
) -> list[Annotation]:
    """Give each call a label and a stem. A call whose label is too rare to learn has none."""
    has_label = [x.role == "call" and bool(x.label) for x in annotations]
    votes: dict[str, Counter[str]] = defaultdict(Counter)
    spellings: dict[str, str] = {}
    keys = []
    for annotation in annotations:
        label = annotation.label or annotation.stem or default_stem
        keys.append(key := normalise_keyword(label))
        if annotation.role == "call":
            spellings.setdefault(key, label)
            votes[key][annotation.stem] += 1
    stems = {}
    for key, counts in votes.items():
        candidates = [key, *(stem for stem, _ in counts.most_common()), default_stem]
        stems[key] = next(stem for stem in candidates if stem in event_stems)
    # Among labelled calls, an unlabelled one of the same stem may be any of them.
    labelled_stems = {
        stems[key]
        for key, is_labelled in zip(keys, has_label, strict=True)
        if is_labelled and votes[key].total() >= MIN_EXAMPLE_COUNT
    }
    if rare_labels := [spellings[x] for x in votes if votes[x].total() < MIN_EXAMPLE_COUNT]:
        warnings.warn(
            f"these labels have fewer than {MIN_EXAMPLE_COUNT} calls, and are not learned: "
            f"{', '.join(sorted(rare_labels)):.300}",
            stacklevel=3,
        )
    result = []
    for annotation, key, is_labelled in zip(annotations, keys, has_label, strict=True):
        if annotation.role != "call":
            result.append(annotation)
        elif not is_labelled and stems[key] in labelled_stems:
            result.append(replace(annotation, role="unknown"))
        elif votes[key].total() < MIN_EXAMPLE_COUNT:
            result.append(replace(annotation, label="", stem=annotation.stem or stems[key]))
        else:
            result.append(replace(annotation, label=spellings[key], stem=stems[key]))
    return result


def split_examples(
    annotations: list[Annotation], rng: np.random.Generator
) -> tuple[list[Annotation], list[Annotation]]:
    """Return training and held-out examples, of which no two overlap in time on any channel."""
    groups = defaultdict(list)
    for annotation in annotations:
        if annotation.role in ("call", "rejected") or annotation.is_clip:
            groups[annotation.role, annotation.label].append(annotation)
    groups["background", ""] += _sample_background_segments(annotations, rng)
    training, held_out = [], []
    for examples in groups.values():
        shuffled = [examples[index] for index in rng.permutation(len(examples))]
        count = min(round(_HELD_OUT_FRACTION * len(examples)), _MAX_HELD_OUT_COUNT)
        held_out += shuffled[:count]
        training += shuffled[count : count + _MAX_EXAMPLE_COUNT]
    index = AnnotationIndex(held_out)
    training = [
        x for x in training if not index.find_overlaps(x.source, x.box.begin_s, x.box.end_s)
    ]
    if missing_labels := {x.label for x in held_out} - {x.label for x in training} - {""}:
        raise InputError(
            f"the calls of {min(missing_labels)!r} all overlap in time, so none can be held out: "
            "label more calls"
        )
    return training, held_out


def _sample_background_segments(
    annotations: list[Annotation], rng: np.random.Generator
) -> list[Annotation]:
    """Return segments of the fully reviewed stretches that overlap no box on any channel."""
    boxes = [x for x in annotations if x.role != "background"]
    index = AnnotationIndex(boxes)
    stretches = [x for x in annotations if x.role == "background" and not x.is_clip]
    length_s = max(_MIN_SEGMENT_S, 2 * float(np.median([x.duration_s for x in boxes] or [0])))
    stops = np.cumsum([0, *(int(x.duration_s / length_s) for x in stretches)])
    segments = []
    for position in rng.choice(stops[-1], min(stops[-1], 4 * _MAX_EXAMPLE_COUNT), replace=False):
        stretch_index = np.searchsorted(stops, position, "right") - 1
        stretch = stretches[stretch_index]
        begin_s = stretch.box.begin_s + float(position - stops[stretch_index]) * length_s
        end_s = begin_s + length_s
        margin_s = _SEGMENT_MARGIN_S
        if not index.find_overlaps(stretch.source, begin_s - margin_s, end_s + margin_s):
            box = replace(stretch.box, begin_s=begin_s, end_s=end_s, low_hz=0)
            segments.append(replace(stretch, box=box))
    return segments


def iterate_excerpts(
    examples: Iterable[Annotation], context_s: float, max_duration_s: float = math.inf
) -> Iterator[tuple[Annotation, np.ndarray, float]]:
    """Yield each example, the samples of its channel around its box, and their start in seconds.

    The order is by recording and time, since some formats can't seek.
    """
    examples_by_source = defaultdict(list)
    for example in examples:
        examples_by_source[example.source].append(example)
    for (paths, sample_rate, *_), source_examples in examples_by_source.items():
        with open_recording(paths if len(paths) > 1 else paths[0]) as recording:
            for example in sorted(source_examples, key=lambda x: x.box.begin_s):
                box = example.box
                end_s = min(box.end_s, box.begin_s + max_duration_s)
                start = max(round((box.begin_s - context_s) * sample_rate), 0)
                samples = recording.read(start, math.ceil((end_s + context_s) * sample_rate))
                yield example, samples[box.channel_index], start / sample_rate
