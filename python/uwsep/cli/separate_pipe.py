"""`uwsep separate -`."""

import json
import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NoReturn

import typer

from uwsep.audio.pcm_stream import validate_raw_format
from uwsep.cli.output import print_message
from uwsep.separation.batch.outputs import OutputOptions, parse_track_names
from uwsep.separation.live.latency import DEFAULT_LATENCY_S, STREAM_METHOD
from uwsep.separation.live.pipe import PipeRequest, separate_pipe
from uwsep.support.errors import InputError
from uwsep.support.text import unescape_table_cell

_STOP_SIGNALS = [s for s in signal.Signals if s.name in ("SIGINT", "SIGTERM", "SIGHUP")]


def run_pipe_command(
    arguments: dict[str, Any], stream_arguments: dict[str, Any], *, as_json: bool
) -> NoReturn:
    """Separate stdin, and print each event. `arguments` are those of `separate_files`."""
    request = _create_request(arguments, **stream_arguments)
    if sys.stdin is None or sys.stdin.isatty():
        raise InputError("- reads audio from a pipe, as in `sox -d -t wav - | uwsep separate -`")
    stop_event, column_names = threading.Event(), list[str]()

    def print_event_rows(text: str) -> None:
        if as_json:
            rows = [line.split("\t") for line in text.splitlines()]
            column_names[:] = column_names or rows.pop(0)
            text = "".join(f"{_format_event_json(column_names, row)}\n" for row in rows)
        try:
            typer.echo(text, nl=False)
        except OSError:  # The consumer has exited, or the terminal has closed.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            stop_event.set()

    def print_directory(directory: Path) -> None:
        print_message(f"Writing to {directory}. Ctrl-C ends the stream.")

    with _stop_on_signals(stop_event) as received_signals:
        directory, duration_s = separate_pipe(
            sys.stdin.fileno(), request, stop_event, print_directory, print_event_rows
        )
    with suppress(OSError):
        print_message(f"{duration_s:.1f} s separated. Results are in {directory}")
    raise typer.Exit(128 + received_signals[0] if received_signals else 0)


def _create_request(
    arguments: dict[str, Any],
    *,
    latency: float | None,
    start_time: str | None,
    sample_rate: int | None,
    channel_count: int | None,
    encoding: str | None,
) -> PipeRequest:
    """Raise `InputError` for any of `arguments` that is set but doesn't apply to a stream."""
    unused = dict(arguments)
    if len(unused.pop("paths")) > 1:
        raise InputError("- must be the only input: separate files in another command")
    if (method := unused.pop("method")) not in ("auto", STREAM_METHOD):
        raise InputError(
            f"method {method!r} is fitted to a whole recording, so it can't read a stream: use "
            f"{STREAM_METHOD}, or save the stream as a file"
        )
    del unused["levels"], unused["events"], unused["seed"]
    full_scale_db = unused.pop("full_scale_db")
    forwarded_names = ("format", "tables_only", "interval", "min_confidence", "utc_offset")
    outputs = OutputOptions(
        stems=parse_track_names(unused.pop("stems")) or None,
        remove=parse_track_names(unused.pop("remove")),
        levels=True,
        events=True,
        plot=False,
        full_scale_db=None if full_scale_db is None else tuple(full_scale_db),
        **{name: unused.pop(name) for name in forwarded_names},
    )
    request = PipeRequest(
        output_root=Path(os.path.expanduser(unused.pop("out"))),  # noqa: PTH111
        raw_format=validate_raw_format(sample_rate, channel_count, encoding),
        channels=unused.pop("channels"),
        latency=DEFAULT_LATENCY_S if latency is None else latency,
        start_time=start_time,
        model=unused.pop("model"),
        device=unused.pop("device"),
        outputs=outputs,
    )
    for name, value in unused.items():
        if value is not None and value is not False and (name, value) != ("start", 0):
            raise InputError(f"--{name.replace('_', '-')} applies only to files, not to a stream")
    return request


def _format_event_json(column_names: list[str], cells: list[str]) -> str:
    event: dict[str, Any] = dict(zip(column_names, map(unescape_table_cell, cells), strict=True))
    for name in event.keys() - {"View", "Annotation", "Begin File", "Begin Clock Time", "Label"}:
        with suppress(ValueError):
            event[name] = json.loads(event[name])
    return json.dumps(event)


@contextmanager
def _stop_on_signals(stop_event: threading.Event) -> Iterator[list[int]]:
    """Set `stop_event` on a signal, and yield the signals received. A second Ctrl-C interrupts."""
    received_signals: list[int] = []

    def handle_signal(signal_number: int, _frame: object) -> None:
        if signal_number == signal.SIGINT and signal_number in received_signals:
            raise KeyboardInterrupt
        received_signals.append(signal_number)
        if len(received_signals) == 1:  # `Event.set` is not reentrant.
            stop_event.set()

    previous_handlers = {
        number: signal.signal(number, handle_signal)
        for number in _STOP_SIGNALS
        if signal.getsignal(number) != signal.SIG_IGN  # as under nohup
    }
    try:
        yield received_signals
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)
