"""Telling a stem of events from a continuous one by its clips."""

from collections.abc import Collection, Sequence

import numpy as np

from uwsep.audio.reading import open_recording, read_first_channel
from uwsep.datasets.corpus import Clip
from uwsep.training.tasks.stems.event_extraction import extract_event

_MAX_CLIP_COUNT = 9
_MAX_SAMPLE_COUNT = 1 << 20
_MIN_EVENT_ACTIVITY = 0.04  # an event at a quarter of the noise's power


def find_intermittent_stems(clips: Sequence[Clip], stems: Collection[str]) -> list[str]:
    """Return those of `stems` of which most training clips have an event above their noise."""
    intermittent_stems = []
    for stem in sorted(stems):
        stem_clips = [clip for clip in clips if (clip.category, clip.split) == (stem, "train")]
        sampled_clips = stem_clips[:: len(stem_clips) // _MAX_CLIP_COUNT + 1]
        peaks = [_compute_peak_activity(clip) for clip in sampled_clips]
        if peaks and np.median(peaks) > _MIN_EVENT_ACTIVITY:
            intermittent_stems.append(stem)
    return intermittent_stems


def _compute_peak_activity(clip: Clip) -> float:
    with open_recording(clip.path) as recording:
        sample_rate = recording.sample_rate
        samples = read_first_channel(recording, sample_rate, 0, _MAX_SAMPLE_COUNT, remove_dc=True)
    samples /= samples.std() or 1
    return float(extract_event(samples, sample_rate, 0, unsteady_noise=True)[1].max())
