"""The directory of a training run: its best model, checkpoint, log and curves."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import Field, ValidationError
from torch import Tensor

from uwsep.models.model_file import (
    FORMAT_VERSION,
    MODEL_FILE_NAME,
    FileHeader,
    read_model,
    read_tensors,
    save_model,
    write_tensors,
)
from uwsep.models.network import Network
from uwsep.support.atomic import remove_partial_files
from uwsep.support.errors import InputError
from uwsep.support.locking import lock_directory
from uwsep.support.version import __version__
from uwsep.training import released_runs
from uwsep.training.fingerprints import hash_data, hash_parent, hash_run
from uwsep.training.recipe import Recipe
from uwsep.training.report_files import (
    CURVES_FILE_NAME,
    LOG_FILE_NAME,
    LogRow,
    ReportFiles,
    format_log,
    hash_content,
    render_curves,
)

CHECKPOINT_FILE_NAME = "checkpoint.safetensors"


class CheckpointHeader(FileHeader):
    """A run's progress. The fields are the JSON keys of the checkpoint's header.

    Checkpoints of 0.1.0 lack the fields after `log`.
    """

    run: str
    """The fingerprint with which the run began, which its model file also has."""
    step: int = 0
    seconds: float = 0.0
    log: list[LogRow] = Field(default_factory=list)
    fingerprint: str | None = None
    """`hash_run` of the recipe and the data. It differs from `run` if 0.1.0 began the run."""
    data_hash: str | None = None
    parent_hash: str | None = None
    settings: dict[str, Any] | None = None
    """The network's settings. With `scaling`, they make a resume independent of `start_from`."""
    scaling: dict[str, float] | None = None
    report_hashes: list[str] = Field(default_factory=list)
    """The hashes of the log and the curves that the run wrote."""


class RunDirectory:
    """Reads the files of a run. Writing them needs `assign_recipe`, and then `lock_for_writing`.

    Attributes:
        progress: The checkpoint's header, or that of step 0.
        tensors: The checkpoint's tensors, if there is one.
        model_header: The header of the model file, if there is one.
    """

    recipe: Recipe

    def __init__(self, path: Path, data_directory: Path | None) -> None:
        if path.exists() and not path.is_dir():
            raise InputError(f"{path} is a file: name a directory for the run")
        self.path, self.data_directory = path, data_directory
        self.model_path = path / MODEL_FILE_NAME
        self.checkpoint_path = path / CHECKPOINT_FILE_NAME
        self._revisions = self._get_revisions()
        self.model_header = read_model(self.model_path)[0] if self.model_path.exists() else None
        self.progress, self.tensors = self._read_checkpoint()
        self.has_run = bool(self.model_header or self.tensors)
        self.best_score = -math.inf
        self._has_unverified_data = False
        self._reports = ReportFiles(path, self.progress.report_hashes)

    @cached_property
    def data_hash(self) -> str:
        return hash_data(self.data_directory)

    def matches_recipe(self, recipe: Recipe) -> bool:
        """Return whether the directory holds a run of `recipe` on the same data."""
        progress, model_header = self.progress, self.model_header
        if not self.has_run or (
            model_header and model_header.provenance.get("run") != progress.run
        ):
            return False
        if hash_run(recipe, self.data_hash) == (progress.fingerprint or progress.run):
            return True
        return not progress.fingerprint and progress.run in (
            released_runs.iterate_released_fingerprints(recipe, self.data_directory, self.path)
        )

    def assign_recipe(self, recipe: Recipe) -> None:
        """Adopt `recipe`. Raise `InputError` if the files are another run's, or the user's."""
        progress, self.recipe = self.progress, recipe
        if not self.has_run:
            for name in (LOG_FILE_NAME, CURVES_FILE_NAME):
                if not self._reports.is_replaceable(self.path / name):
                    raise InputError(
                        f"{self.path / name} is not from this run, and training would overwrite "
                        "it: move it, or choose another directory"
                    )
        elif not self.matches_recipe(recipe):
            cause = "the recipe differs" if progress.data_hash == self.data_hash else None
            if progress.data_hash and not cause:
                cause = "the audio or its labels differ"
            raise InputError(
                f"{self.path} contains a run of another recipe or other data"
                f"{f' ({cause})' if cause else ''}: choose another directory, and set start_from "
                "in the recipe to fine-tune that run's model"
            )
        self._has_unverified_data = self.has_run and not progress.data_hash
        progress.fingerprint, progress.data_hash = hash_run(recipe, self.data_hash), self.data_hash
        progress.run = progress.run or progress.fingerprint
        if not self.tensors:
            progress.parent_hash = hash_parent(recipe)
        if self.model_header:
            self.best_score = get_selection_score(self.model_header.provenance["validation"])

    def check_finished_run(self) -> None:
        """Raise `InputError` unless the model file is the result of the recipe as it now stands."""
        if self.model_header is None:
            raise InputError(
                f"{self.path} contains a finished run whose model file is missing: "
                "use another directory"
            )
        if self._has_unverified_data and (
            path := released_runs.find_modified_recording(self.data_directory, self.checkpoint_path)
        ):
            raise InputError(
                f"{path} was modified after the run in {self.path} finished, and uwsep 0.1.0 "
                f"stored no checksum of it: use {self.model_path} if the audio is the same, or "
                "choose another directory"
            )
        stored_hash = self.progress.parent_hash
        if stored_hash and hash_parent(self.recipe) not in (None, stored_hash):
            raise InputError(
                f"{self.path} contains a finished run that started from an earlier version of "
                f"{self.recipe.start_from}: choose another directory"
            )

    def create_task_recipe(self) -> Recipe:
        """Return the recipe for the task. When resuming, it has the stored network settings."""
        recipe, progress = self.recipe, self.progress
        if progress.run != progress.fingerprint:
            recipe = released_runs.restore_released_recipe(recipe, self.data_directory)
        if self.tensors and progress.settings is None and self.model_header:
            progress.settings = self.model_header.settings
            progress.scaling = self.model_header.scaling
        if progress.settings is None:
            return recipe if self.tensors else self.recipe
        settings = type(recipe.network).model_validate(progress.settings)
        return recipe.model_copy(update={"network": settings, "start_from": None})

    @contextmanager
    def lock_for_writing(self) -> Iterator[None]:
        """Create and lock the directory, and remove the partial files of a killed run."""
        with lock_directory(self.path):
            if self._get_revisions() != self._revisions:
                raise InputError(f"another run wrote to {self.path} meanwhile: repeat the command")
            for name in (MODEL_FILE_NAME, CHECKPOINT_FILE_NAME, LOG_FILE_NAME, CURVES_FILE_NAME):
                remove_partial_files(self.path, name)
            if self.tensors and not self.progress.report_hashes:
                self._register_released_reports()
            yield

    def save_model_if_best(
        self, network: Network, scores: dict[str, float], progress: CheckpointHeader
    ) -> bool:
        """Save `network` if the first of `scores` is the best so far, and return whether it is."""
        if (score := get_selection_score(scores)) < self.best_score:
            return False
        self.best_score = score
        recipe = self.recipe.model_dump(mode="json", exclude={"machine", "network"})
        if self.recipe.start_from:  # Model files are shared, so they must not contain local paths.
            recipe["start_from"] = Path(self.recipe.start_from).name
        network.provenance = {
            "run": progress.run,
            "data_hash": progress.data_hash,
            "recipe": recipe,
            "steps": progress.step,
            "minutes": round(progress.seconds / 60, 2),
            "validation": scores,
        }
        save_model(network, self.model_path, storage=self.recipe.training.storage)
        return True

    def write_log(self, progress: CheckpointHeader) -> None:
        """Rewrite the log, which discards any rows later than a resumed run's checkpoint."""
        self._reports.write_file(LOG_FILE_NAME, format_log(progress.log))

    def write_checkpoint(self, progress: CheckpointHeader, tensors: dict[str, Tensor]) -> None:
        """Write the state from which an interrupted run resumes, and then the curves."""
        curves = render_curves(progress.log)
        progress.written_by = __version__
        progress.report_hashes = [*self._reports.list_current_hashes(), hash_content(curves)]
        write_tensors(self.checkpoint_path, tensors, progress)
        self._reports.write_file(CURVES_FILE_NAME, curves)
        self._reports.remove_journal()

    def _read_checkpoint(self) -> tuple[CheckpointHeader, dict[str, Tensor]]:
        if not self.checkpoint_path.exists():
            header = CheckpointHeader(
                kind="checkpoint",
                format_version=FORMAT_VERSION,
                written_by=__version__,
                run=str(self.model_header.provenance.get("run", "")) if self.model_header else "",
            )
            return header, {}
        header_json, tensors = read_tensors(self.checkpoint_path, "checkpoint")
        try:
            return CheckpointHeader.model_validate_json(header_json), tensors
        except ValidationError as error:
            raise InputError(
                f"{self.checkpoint_path} is corrupt (its header is not valid): "
                "restore it from a copy"
            ) from error

    def _get_revisions(self) -> list[tuple[int, int]]:
        paths = (self.model_path, self.checkpoint_path)
        statuses = (path.stat() for path in paths if path.exists())
        return [(status.st_ino, status.st_mtime_ns) for status in statuses]

    def _register_released_reports(self) -> None:
        log, curves = (
            path.read_bytes() if path.is_file() else b""
            for path in (self.path / LOG_FILE_NAME, self.path / CURVES_FILE_NAME)
        )
        if released_runs.is_released_log(log, format_log(self.progress.log)):
            self._reports.register_content(log)
        if released_runs.is_released_curves(curves):
            self._reports.register_content(curves)


def get_selection_score(scores: dict[str, float]) -> float:
    """Return the first score, or −inf if it is NaN, which a model file stores as null."""
    score = next(iter(scores.values()))
    return -math.inf if score is None or math.isnan(score) else score
