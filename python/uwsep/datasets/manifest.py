"""A dataset's `manifest.json`. Fields may be added; any other change needs a new version."""

import json
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, Field, NonNegativeInt, PositiveInt

from uwsep.support.atomic import write_atomically
from uwsep.support.errors import InputError
from uwsep.support.toml_files import validate_table
from uwsep.support.version import __version__

MANIFEST_FILE_NAME = "manifest.json"
FORMAT = "uwsep-dataset"
VERSION = 1
MADE_BY = f"uwsep {__version__}"


class Manifest(BaseModel, frozen=True):
    """The layout and provenance of a dataset. docs/simulating.md describes each field."""

    format: str = FORMAT
    version: int = VERSION
    made_by: str
    identity: str
    finished: bool
    count: PositiveInt
    seed: NonNegativeInt
    sample_rate: PositiveInt
    samples: PositiveInt
    channels: PositiveInt
    names: list[str] = Field(min_length=1)
    shard_size: PositiveInt
    split_cycle: list[Literal["train", "validation", "test"]] = Field(min_length=1)
    # Stored as plain data, so that reading a dataset is independent of the scenario schema.
    scenario: dict[str, Any]
    recordings: list[dict[str, Any]]

    @property
    def shard_count(self) -> int:
        return -(-self.count // self.shard_size)

    def get_shard_indices(self, shard_index: int) -> range:
        """Return the indices of a shard's examples."""
        return range(
            shard_index * self.shard_size, min((shard_index + 1) * self.shard_size, self.count)
        )

    def get_split(self, index: int) -> str:
        """Return the split that contains the example at `index`."""
        return self.split_cycle[index % len(self.split_cycle)]


def read_manifest(directory: Path) -> Manifest:
    """Return the manifest of the dataset in `directory`."""
    path = directory / MANIFEST_FILE_NAME
    if not path.is_file():
        raise InputError(f"{directory} is not a dataset: it has no {MANIFEST_FILE_NAME}")
    try:
        fields = json.loads(path.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise InputError(f"{path} is corrupt: {error}") from error
    if not isinstance(fields, dict) or fields.get("format") != FORMAT:
        raise InputError(
            f"{directory} is not a dataset: the format of {MANIFEST_FILE_NAME} is not {FORMAT!r}"
        )
    if fields.get("version") != VERSION:
        raise InputError(
            f"{path} has format version {fields.get('version')}, and this release reads "
            f"version {VERSION}: upgrade uwsep"
        )
    return validate_table(fields, Manifest, f"{path} is corrupt")


def write_manifest(directory: Path, manifest: Manifest) -> None:
    """Write `manifest` to `directory` atomically."""
    with write_atomically(directory / MANIFEST_FILE_NAME) as temporary_path:
        temporary_path.write_text(
            json.dumps(manifest.model_dump(), indent=1) + "\n", encoding="utf-8"
        )
