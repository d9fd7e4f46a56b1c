"""`uwsep review`."""

from pathlib import Path
from typing import Annotated

import typer

from uwsep.cli.output import print_message
lazy from uwsep.review.clips import export_clips
lazy from uwsep.review.server import review_events


def run_review_command(
    directory: Annotated[
        Path, typer.Argument(help="The output of `separate --events` or of `report`.")
    ],
    export: Annotated[
        Path | None,
        typer.Option(help="Write the accepted events to this directory as clips, and exit."),
    ] = None,
    recordings: Annotated[
        Path | None, typer.Option(help="A directory to search for recordings that have moved.")
    ] = None,
    model: Annotated[
        str | None, typer.Option(help="The model that detected the events, if it has moved.")
    ] = None,
    port: Annotated[int, typer.Option(help="The local port; 0 selects a free one.")] = 0,
    open_browser: Annotated[
        bool, typer.Option("--browser/--no-browser", help="Open the page in the default browser.")
    ] = True,
) -> None:
    """Accept, reject and label detected events in a local web page, until Ctrl-C."""
    if export:
        clip_paths = export_clips(directory, export, recordings=recordings, model=model)
        print_message(f"Wrote {len(clip_paths)} clips to {export}")
    else:
        review_events(
            directory, recordings=recordings, model=model, port=port, open_browser=open_browser
        )
