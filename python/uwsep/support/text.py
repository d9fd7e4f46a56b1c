"""Reading user-supplied text, and escaping it for terminals and spreadsheets."""

import unicodedata
from collections.abc import Iterable
from pathlib import Path

from uwsep.support.errors import InputError

FILE_NAME_PATTERN = r'^[^\x00-\x1f/\\:*?"<>|]{1,50}$'
"""Matches a track name that is a valid file name on every file system."""

# Unicode categories: control characters, surrogates, and line and paragraph separators.
_ESCAPED_CATEGORIES = ("Cc", "Cs", "Zl", "Zp")
_ESCAPED_PREFIXES = ("=", "+", "-", "@", '"')


def read_text(path: Path) -> str:
    """Return the contents of a UTF-8 file, without its byte order mark."""
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text: save it as UTF-8") from error


def split_comma_list(value: str | Iterable[str] | None) -> list[str]:
    """Split a string, or each of several strings, at commas, and strip each item.

    Examples:
        >>> split_comma_list(["ship, sonar", "blast"])
        ['ship', 'sonar', 'blast']
    """
    strings = [value] if isinstance(value, str) else value or ()
    return [item.strip() for string in strings for item in string.split(",")]


def normalise_keyword(text: str) -> str:
    """Return a key that ignores letter case, Unicode forms, spacing and a final period."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split()).removesuffix(".")


def escape_control_characters(text: object) -> str:
    """Return `text` on one line, with control characters and undecodable bytes escaped."""
    return "".join(
        ascii(character)[1:-1]
        if unicodedata.category(character) in _ESCAPED_CATEGORIES
        else character
        for character in str(text)
    )


def escape_table_cell(text: str) -> str:
    """Escape `text` so that it is parsed as neither a spreadsheet formula nor a quoted field."""
    cell = escape_control_characters(text)
    return f"'{cell}" if cell.lstrip().startswith(_ESCAPED_PREFIXES) else cell


def unescape_table_cell(cell: str) -> str:
    """Remove the apostrophe that `escape_table_cell` adds."""
    is_escaped = cell.startswith("'") and cell[1:].lstrip().startswith(_ESCAPED_PREFIXES)
    return cell[1:] if is_escaped else cell
