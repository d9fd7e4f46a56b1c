"""Reading scenarios and recipes: TOML validated by pydantic, with single-line errors."""

import difflib
import os
import tomllib
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from uwsep.support.errors import InputError
from uwsep.support.text import read_text

MAX_FILE_BYTES = 1_000_000


class Section(BaseModel):
    """A table of a TOML file. It rejects unknown keys, NaN and infinity."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _reject_unknown_keys(cls, table: Any) -> Any:
        if isinstance(table, Mapping) and cls.model_config["extra"] == "forbid":
            valid_keys = [field.alias or name for name, field in cls.model_fields.items()]
            for key in table:
                check_choice(key, valid_keys, "key")
        return table


def check_choice(name: object, choices: Collection[str], description: str) -> None:
    """Raise `InputError`, suggesting the closest match, unless `name` is one of `choices`."""
    if isinstance(name, str) and name in choices:
        return
    matches = difflib.get_close_matches(str(name).lower()[:100], list(choices), n=1)
    hint = f"did you mean {matches[0]!r}?" if matches else f"choose from {', '.join(choices)}"
    raise InputError(f"unknown {description} {name!r}: {hint}")


def list_shipped_names(shipped_directory: Path) -> list[str]:
    """Return the names of the TOML files in `shipped_directory`, without their extension."""
    return sorted(path.stem for path in shipped_directory.glob("*.toml"))


def find_toml(source: str | os.PathLike[str], shipped_directory: Path, description: str) -> Path:
    """Resolve `source` as a path, or else as the name of a file in `shipped_directory`."""
    path = Path(source).expanduser()
    if path.is_file():
        return path
    shipped_names = list_shipped_names(shipped_directory)
    if path.suffix or len(path.parts) > 1:
        raise InputError(
            f"there is no {description} file {path}: give a TOML file, or one of "
            f"{', '.join(shipped_names)}"
        )
    check_choice(str(source), shipped_names, description)
    return shipped_directory / f"{source}.toml"


def load_toml[ModelT: BaseModel](
    source: str | os.PathLike[str] | Mapping[str, Any],
    model: type[ModelT],
    shipped_directory: Path,
    description: str,
) -> ModelT:
    """Load a TOML file, or a dict with the same keys, into `model`.

    Args:
        source: A path, the name of a file in `shipped_directory` without its extension, or a dict.
        model: A `Section` subclass, whose nested tables should be `Section` subclasses too.
        shipped_directory: The directory of the TOML files that the package ships.
        description: The file type used in error messages, such as "scenario".
    """
    if isinstance(source, Mapping):
        return validate_table(source, model, description)
    path = find_toml(source, shipped_directory, description)
    return validate_table(read_toml_table(path, description), model, str(source))


def read_toml_table(path: Path, description: str) -> dict[str, Any]:
    """Return the root table of a TOML file, without validating it."""
    if path.stat().st_size > MAX_FILE_BYTES:
        raise InputError(
            f"{path} is above the limit of {MAX_FILE_BYTES:,} bytes for a {description}"
        )
    try:
        return tomllib.loads(read_text(path))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{path} is not valid TOML: {error}") from error


def validate_table[ModelT: BaseModel](table: Any, model: type[ModelT], origin: str) -> ModelT:
    """Validate `table` against `model`. An error names `origin` and the first invalid key."""
    try:
        return model.model_validate(table)
    except ValidationError as error:
        raise InputError(f"{origin}: {format_validation_error(error)}") from None


def format_validation_error(error: ValidationError) -> str:
    """Return pydantic's first error as one line, such as "water.radius is missing"."""
    details = error.errors()[0]
    key_parts = (f"[{part}]" if isinstance(part, int) else f".{part}" for part in details["loc"])
    key = "".join(key_parts).removeprefix(".")
    if details["type"] == "missing":
        return f"{key} is missing"
    if details["type"] == "value_error":
        message = str(details["ctx"]["error"])
    else:
        constraint = "should be a table" if details["type"] == "model_type" else details["msg"]
        message = f"{constraint.removeprefix('Input ')}, not {details['input']!r:.60}"
    return f"{key}: {message}" if key else message
