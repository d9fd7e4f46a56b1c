"""A run's progress, by steps or elapsed time, and its learning rate schedule."""

import threading
import time
from typing import Self

from uwsep.training.recipe import TrainingSettings


def compute_progress_fraction(training: TrainingSettings, step: float, elapsed_s: float) -> float:
    """Return the completed fraction of the run, by steps or by time, whichever is greater."""
    step_fraction = step / training.steps if training.steps else 0
    time_fraction = elapsed_s / (60 * training.max_minutes) if training.max_minutes else 0
    return min(max(step_fraction, time_fraction), 1.0)


def compute_learning_rate(training: TrainingSettings, progress_fraction: float) -> float:
    """Return the learning rate, which has a linear warm-up, a plateau and a linear decay."""
    warm_up_factor = progress_fraction / training.warm_up if training.warm_up else 1
    decay_factor = (1 - progress_fraction) / training.decay if training.decay else 1
    stage_index = min(int(progress_fraction * training.stages), training.stages - 1)
    factor = min(warm_up_factor, decay_factor, 1)
    return training.learning_rate * factor * training.stage_factor**stage_index


class ActiveTimeClock:
    """Measures elapsed time, excluding the time for which the process is suspended.

    A thread polls the clock every `POLL_INTERVAL_S`, so an interval longer than `MAX_INTERVAL_S`
    means that the process was suspended, whatever the duration of a training step.
    """

    POLL_INTERVAL_S = 0.2
    MAX_INTERVAL_S = 1.0

    def __init__(self, elapsed_s: float) -> None:
        self._elapsed_s = elapsed_s
        self._previous_time_s = time.monotonic()
        self._lock = threading.Lock()
        self._stop_event = threading.Event()

    def __enter__(self) -> Self:
        threading.Thread(target=self._poll_clock, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop_event.set()

    def get_elapsed_s(self) -> float:
        """Return the constructor's `elapsed_s` plus the active time since then."""
        with self._lock:
            time_s = time.monotonic()
            self._elapsed_s += min(time_s - self._previous_time_s, self.MAX_INTERVAL_S)
            self._previous_time_s = time_s
            return self._elapsed_s

    def _poll_clock(self) -> None:
        while not self._stop_event.wait(self.POLL_INTERVAL_S):
            self.get_elapsed_s()
