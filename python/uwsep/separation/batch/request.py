"""The options that a batch applies to every recording."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from uwsep.audio.reading import open_recording
from uwsep.audio.recording import RecordingSelection
from uwsep.audio.stacking import check_synchronous_files
from uwsep.separation.batch.outputs import OutputOptions
from uwsep.separation.method_selection import Method


@dataclass(frozen=True)
class BatchRequest:
    """The arguments of `separate_files` that are passed to each job."""

    method: Method
    options: dict[str, Any]
    channels: tuple[int, ...] | None
    start: float
    end: float | None
    outputs: OutputOptions

    def open_selection(self, paths: Sequence[Path]) -> RecordingSelection:
        """Open a recording, restricted to `channels` and to the time from `start` to `end`."""
        with ExitStack() as exit_stack:
            full_recording = open_recording(paths if len(paths) > 1 else paths[0])
            exit_stack.enter_context(full_recording)
            if len(paths) > 1 and (time_format := self.outputs.time_format):
                check_synchronous_files(paths, full_recording.sample_rate, time_format)
            selection = RecordingSelection(full_recording, self.channels, self.start, self.end)
            exit_stack.pop_all()
        return selection

    @property
    def model_path(self) -> str | None:
        """The absolute path of `model`, unless it is shipped or was passed already loaded."""
        model = self.options.get("model")
        return str(model) if isinstance(model, Path) else None

    @property
    def directory_suffix(self) -> str:
        """The suffix that keeps a selection's outputs apart from those of the full recording."""
        channels = "" if self.channels is None else f"_ch{'+'.join(map(str, self.channels))}"
        if self.end is not None:
            return f"{channels}_{self.start:.10g}-{self.end:.10g}s"
        return f"{channels}_from{self.start:.10g}s" if self.start else channels
