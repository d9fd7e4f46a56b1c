"""`uwsep simulate`."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

import uwsep
from uwsep.cli.output import JsonFlag, print_json, print_table
lazy from uwsep.support.parallel.executors import open_dask_executor, open_process_executor


def run_simulate_command(
    scenario: Annotated[
        str,
        typer.Argument(
            help="A TOML file, or harbour, three-chirps, bubbly-lines, bubbly-ships, "
            "bubbly-wake or random-water."
        ),
    ],
    out: Annotated[Path, typer.Option("--out", "-o", help="The dataset directory.")],
    count: Annotated[int, typer.Option(help="The example count over all splits.")] = 1000,
    seed: Annotated[int, typer.Option(help="The same seed gives the same examples.")] = 0,
    recordings: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="PATH",
            help="A directory of recordings, which is split by recording. Or repeat it with one "
            "file for each recorded source, to split each file in time.",
        ),
    ] = None,
    processes: Annotated[
        int | None,
        typer.Option(help="The number of worker processes, which scale better than threads."),
    ] = None,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask scheduler's workers.")
    ] = None,
    export_wav: Annotated[
        Path | None, typer.Option(help="Also write every example to this directory, as WAV files.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Generate a dataset of mixtures and their sources.

    The same command completes an interrupted dataset, and a larger --count extends it.
    """
    if processes is not None and scheduler is not None:
        raise uwsep.InputError("pass --processes or --scheduler, not both")
    executor_context = (
        open_dask_executor(scheduler) if processes is None else open_process_executor(processes)
    )
    with _exit_on_interrupt(), executor_context as executor:
        dataset = uwsep.simulate(
            scenario,
            out,
            count=count,
            seed=seed,
            executor=executor,
            recordings=recordings,
            show_progress=True,
        )
    if export_wav:
        dataset.export_wav(export_wav, show_progress=True)
    split_sizes = dataset.split_sizes()
    if as_json:
        field_names = {"count", "sample_rate", "samples", "channels", "names"}
        manifest_fields = dataset.manifest.model_dump(include=field_names)
        print_json({"path": dataset.path, **manifest_fields, "splits": split_sizes})
    else:
        print_table(["dataset", *split_sizes], [[out, *split_sizes.values()]])


@contextmanager
def _exit_on_interrupt() -> Iterator[None]:
    """On Ctrl-C, exit without joining solver threads. Shards are written atomically."""
    try:
        yield
    except KeyboardInterrupt:
        if sum(not thread.daemon for thread in threading.enumerate()) > 1:
            os._exit(130)
        raise
