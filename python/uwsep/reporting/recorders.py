"""Identifying the recorder of each file, so that several recorders are never merged."""

import re
from collections.abc import Iterable
from datetime import datetime
from pathlib import Path

from uwsep.audio.start_times import compile_time_format, parse_file_name_time
from uwsep.support.errors import InputError

_DEFAULT_NAME = "recorder"
_MAX_NAME_LENGTH = 60
_RESERVED_NAMES = ("spectra", "superseded")
_DATE_DIRECTORIES_PATTERN = re.compile(r"(?<=/)(?:19|20)\d\d(?:[-_./]?\d{1,3}){0,3}/")
_COUNTER_PATTERN = re.compile(r"\d+(?=\D*$)")
_TIME_SUFFIX = r"(?:[.,_]\d{3,9}(?!\d))?(?:Z|[+-](?:0\d|1[0-4]):?(?:00|30|45))?"


def compile_recorder_pattern(recorder_pattern: str | None) -> re.Pattern[str] | None:
    """Compile the user's regular expression, or raise `InputError`."""
    try:
        return None if recorder_pattern is None else re.compile(recorder_pattern)
    except re.error as error:
        raise InputError(
            f"recorder_pattern {recorder_pattern!r} is not a regular expression: {error}"
        ) from None


def identify_recorder(
    relative_path: Path, time_format: str | None = None, pattern: re.Pattern[str] | None = None
) -> str:
    """Return the text that `pattern` matches, or else the path without its dates and extension.

    A name with no timestamp loses its last number, which is a counter.

    Examples:
        >>> identify_recorder(Path("north/2023/03/5678.230304101500.wav"))
        'north/5678'
    """
    if pattern:
        if not (match := pattern.search(relative_path.as_posix())):
            raise InputError(f"recorder_pattern {pattern.pattern!r} does not match {relative_path}")
        return match[0]
    directory = _DATE_DIRECTORIES_PATTERN.sub("", f"/{relative_path.parent.as_posix()}/")
    name = relative_path.stem
    if time_format:
        name = compile_time_format(time_format).sub("", name)
    elif parse_file_name_time(relative_path.name):
        # The name may also have an end time.
        while (time := parse_file_name_time(name)) and name != (rest := _remove_time(name, time)):
            name = rest
    else:
        name = _COUNTER_PATTERN.sub("", name)
    return (directory + name.strip("._- ")).strip("./")


def assign_directory_names(recorders: Iterable[str]) -> dict[str, str]:
    """Map each recorder to a unique name that is valid on every file system."""
    names, used_names = {}, set(_RESERVED_NAMES)
    for recorder in sorted(recorders):
        base_name = re.sub(r"[^\w-]+|__+", "_", recorder).strip("_-")[-_MAX_NAME_LENGTH:]
        name = base_name = base_name or _DEFAULT_NAME
        suffix = 1
        while name.casefold() in used_names:
            name = f"{base_name}_{(suffix := suffix + 1)}"
        used_names.add(name.casefold())
        names[recorder] = name
    return names


def _remove_time(name: str, time: datetime) -> str:
    fields = f"(?:{time.year // 100})?" + r"\D{0,2}".join(time.strftime("%y %m %d %H %M").split())
    timestamp = rf"{fields}(?:\D?{time:%S}s?)?{_TIME_SUFFIX}"
    unix_time = f"|{int(time.timestamp())}" if time.tzinfo else ""
    return re.sub(timestamp + unix_time, "", name, count=1)
