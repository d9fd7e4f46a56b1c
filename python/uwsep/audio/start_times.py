"""Parsing a recording's start time from the timestamp in its file name."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta, timezone

from uwsep.support.errors import InputError

# `_123` is the milliseconds of PAMGuard, Song Meter and AudioMoth.
_FRACTION = r"(?:[.,](?P<fraction>\d{1,9})(?!\d)|_(?P<milliseconds>\d{3})(?=[Z.+]|_?[+-]\d{4}|$))?"
# Only offsets that time zones use match, so that a counter such as `-0017` does not.
_ZONE = re.compile(
    r"(?:[_ ]?\(?(?:UTC|GMT)?(?P<offset>[+-](?:0\d|1[0-4]))[:_-]?(?P<minutes>00|30|45)"
    r"|[_ -]?\(?(?:UTC|GMT)(?P<named_offset>[+-](?:1[0-4]|0?\d))"
    r"|(?P<hour_offset>[+-](?:0\d|1[0-4]))(?=[._]|$))(?!\d)"
    r"|[Zz](?![a-z])|[_ -]?\(?(?:UTC|GMT|utc)|_Z(?=\.|$)"
)
_DATE = r"(?<!\d)(?P<year>(?:19|20)\d\d)(?P<date_separator>[-_.]?)(?P<month>\d\d)"
_DATE += r"(?P=date_separator)(?P<day>\d\d)"
_SHORT_DATE = r"(?P<year>\d\d)(?P<month>\d\d)(?P<day>\d\d)"
_TIME = r"(?P<hour>\d\d)(?P<minute>\d\d)(?P<second>\d\d)(?!\d)" + _FRACTION
_PATTERNS = tuple(
    re.compile(pattern)
    for pattern in (
        # AMAR, AudioMoth, icListen, PAMGuard, RTSYS, Song Meter, ISO 8601
        _DATE + r"[-_ .$Tt]{0,2}(?P<hour>\d\d)[-_:.h]?(?P<minute>\d\d)[-_:.m]?(?P<second>\d\d)"
        r"(?!\d)s?" + _FRACTION,
        _DATE + r"[-_T]?(?P<hour>\d\d)(?P<minute>\d\d)(?P<second>\d\d)"
        r"(?P<fraction>\d{3}|\d{6})(?!\d)",  # milliseconds or microseconds with no separator
        r"(?:\.|\d{4}_)" + _SHORT_DATE + _TIME,  # SoundTrap and SanctSound, after a serial number
        r"(?<!\d)" + _SHORT_DATE + "[-_T]" + _TIME,  # HARP, WISPR
        _DATE + r"T(?P<hour>\d\d)[-:]?(?P<minute>\d\d)(?!\d)",  # ISO 8601 without seconds
        # Twelve digits that are also a valid yyyymmddHHMM are ambiguous, and do not match.
        r"(?<!\d)(?!(?:19|20)\d\d(?:0[1-9]|1[0-2]))" + _SHORT_DATE + _TIME,
    )
)
_PIBUOY_PATTERN = re.compile(r"-(\d{10})-hydrophone")  # Unix time
_DIRECTIVE_PATTERNS = {
    **dict.fromkeys("ymdHIMS", r"\d\d"),
    **{"Y": r"\d{4}", "j": r"\d{3}", "f": r"\d{1,6}", "s": r"\d{9,10}", "%": "%"},
    **{"b": "[a-z]{3}", "B": "[a-z]{3,9}", "p": "[ap]m", "z": r"(?:Z|[+-]\d\d:?\d\d)"},
}


def parse_file_name_time(name: str, time_format: str | None = None) -> datetime | None:
    """Return the first timestamp in the file name `name`, or None.

    The result has a time zone only if the name states one. With `time_format`, a `strptime`
    format for any part of the name, a name that does not match raises `InputError`.

    Examples:
        >>> parse_file_name_time("reef_20230304T101500.25+1000.wav").isoformat()
        '2023-03-04T10:15:00.250000+10:00'
        >>> parse_file_name_time("reef 04.03.2023 1015.wav", "%d.%m.%Y %H%M").isoformat()
        '2023-03-04T10:15:00'
    """
    if time_format is None:
        return next(_iterate_conventional_times(name), None)
    pattern = compile_time_format(time_format)
    for position in range(len(name)):
        if match := pattern.match(name, position):
            with suppress(ValueError):  # the digits are not a valid date
                if "%s" in time_format:
                    return datetime.fromtimestamp(int(match["s"]), UTC)
                time = datetime.strptime(match[0], time_format)
                return time if time.tzinfo else time.replace(tzinfo=_parse_zone(match))
    raise InputError(f"time_format {time_format!r} matches no valid time in the name {name!r}")


def check_clock_options(utc_offset: float | None, time_format: str | None) -> None:
    """Raise `InputError` unless each is None, or a valid offset in hours and a valid format."""
    if utc_offset is not None and not -12 <= utc_offset <= 14:
        raise InputError(f"utc_offset must be from -12 to 14 hours, not {utc_offset}")
    if time_format is not None:
        compile_time_format(time_format)


def convert_to_utc(time: datetime, utc_offset: float | None) -> datetime:
    """Convert by the zone of `time`, or else by `utc_offset` in hours. With neither, return it."""
    if time.tzinfo is None and utc_offset is not None:
        time = time.replace(tzinfo=timezone(timedelta(hours=utc_offset)))
    return time.astimezone(UTC) if time.tzinfo else time


def compile_time_format(time_format: str) -> re.Pattern[str]:
    """Return a pattern that finds `time_format`. Raise `InputError` unless it gives a full time."""
    parts = re.split("%(.?)", time_format)
    directives = [directive for directive in parts[1::2] if directive != "%"]
    for directive in directives:
        if directive not in _DIRECTIVE_PATTERNS or directives.count(directive) > 1:
            raise InputError(
                f"time_format {time_format!r} has an unsupported or repeated '%{directive}': "
                f"choose from {' '.join(f'%{name}' for name in _DIRECTIVE_PATTERNS)}"
            )
    fields = set(directives)
    has_date = fields & {"Y", "y"} and ("j" in fields or ("d" in fields and fields & set("mbB")))
    if fields != {"s"} and not (has_date and ("H" in fields or fields >= {"I", "p"})):
        raise InputError(
            f"time_format {time_format!r} must have a year, a day and an hour, as "
            "'%Y%m%d_%H%M%S' does, or only '%s' for Unix time"
        )
    parts[::2] = map(re.escape, parts[::2])
    parts[1::2] = [
        "%" if name == "%" else f"(?P<{name}>{_DIRECTIVE_PATTERNS[name]})" for name in parts[1::2]
    ]
    return re.compile(rf"(?<!\d){''.join(parts)}(?:(?<!\d)|(?!\d))", re.IGNORECASE)


def format_iso_time(time: datetime, timespec: str = "auto") -> str:
    """Return ISO 8601, with `Z` for UTC."""
    if timespec == "milliseconds":  # `isoformat` truncates
        time += timedelta(microseconds=500)
    return time.isoformat(timespec=timespec).replace("+00:00", "Z")


def _iterate_conventional_times(name: str) -> Iterator[datetime]:
    for pattern in _PATTERNS:
        for position in range(len(name)):  # an invalid match may overlap a valid one
            if match := pattern.match(name, position):
                with suppress(ValueError):  # the digits are not a valid date
                    yield _convert_match_to_time(match)
    if match := _PIBUOY_PATTERN.search(name):
        yield datetime.fromtimestamp(int(match[1]), UTC)


def _convert_match_to_time(match: re.Match[str]) -> datetime:
    fields = match.groupdict("")
    year = fields["year"]
    time = datetime.strptime(year, "%Y" if len(year) == 4 else "%y").replace(
        month=int(fields["month"]),
        day=int(fields["day"]),
        hour=int(fields["hour"]),
        minute=int(fields["minute"]),
        second=int(fields.get("second", 0)),
    )
    fraction = fields.get("fraction") or fields.get("milliseconds") or "0"
    return (time + timedelta(seconds=float(f"0.{fraction}"))).replace(tzinfo=_parse_zone(match))


def _parse_zone(timestamp_match: re.Match[str]) -> timezone | None:
    """Return the time zone that directly follows a timestamp, or None."""
    if not (match := _ZONE.match(timestamp_match.string, timestamp_match.end())):
        return None
    if (match["hour_offset"] or "").startswith("-") and "T" not in timestamp_match[0]:
        return None  # outside ISO 8601, `-02` is a counter or a channel
    hours = match["offset"] or match["named_offset"] or match["hour_offset"] or "+0"
    return timezone(timedelta(hours=int(hours), minutes=int(hours[0] + (match["minutes"] or "0"))))
