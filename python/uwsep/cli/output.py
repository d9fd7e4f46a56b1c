"""Terminal output. User-supplied text is never interpreted as markup or as escape sequences."""

import json
import math
from collections.abc import Iterable, Sequence
from typing import Annotated, Any

import typer
lazy from rich import box
lazy from rich.console import Console
lazy from rich.table import Table
lazy from rich.text import Text

from uwsep.support.text import escape_control_characters

JsonFlag = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]


def print_message(text: str) -> None:
    """Print a status, warning or error message on stderr."""
    typer.echo(escape_control_characters(text), err=True)


def print_json(result: Any) -> None:
    """Print strict JSON, with non-finite numbers as null."""
    typer.echo(json.dumps(_replace_non_finite(result), indent=2, default=str))


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a table whose first column labels the rows. No cell is truncated or wrapped."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False)
    for column_index, title in enumerate(header):
        table.add_column(_format_cell(title), justify="right" if column_index else "left")
    for row in rows:
        table.add_row(*map(_format_cell, row))
    Console(width=10_000).print(table)


def _format_cell(value: object) -> Text:
    return Text(f"{value:.4g}" if isinstance(value, float) else escape_control_characters(value))


def _replace_non_finite(value: Any) -> Any:
    """Replace each NaN and infinity in a nested structure with None."""
    if isinstance(value, dict):
        return {key: _replace_non_finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_replace_non_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
