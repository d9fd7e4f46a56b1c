"""`uwsep adapt`."""

import math
from pathlib import Path
from typing import Annotated

import typer

import uwsep
from uwsep.cli.output import JsonFlag, print_json, print_table
from uwsep.support.text import escape_control_characters


def run_adapt_command(
    labelled: Annotated[
        Path,
        typer.Argument(
            help="Reviewed results, audio with Raven tables, or a subdirectory of clips for each "
            "label, with negative/ for clips without a call."
        ),
    ],
    out: Annotated[Path, typer.Option("--out", "-o", help="The model file to write.")],
    model: Annotated[str, typer.Option(help="The model to start from.")] = "stems",
    recordings: Annotated[
        Path | None, typer.Option(help="The directory of the audio, if it is elsewhere.")
    ] = None,
    label_column: Annotated[
        str | None, typer.Option(help="The column of the Raven tables that holds the label.")
    ] = None,
    partial: Annotated[
        bool, typer.Option("--partial", help="The Raven tables mark only some of the calls.")
    ] = False,
    stem: Annotated[
        str | None, typer.Option(help="The stem that the labels belong to. Default: biological.")
    ] = None,
    steps: Annotated[
        int | None, typer.Option(help="Training steps. The default grows with the example count.")
    ] = None,
    seed: Annotated[int, typer.Option(help="Selects the held-out examples.")] = 0,
    as_json: JsonFlag = False,
) -> None:
    """Teach the model your labels and your site's noise."""
    result = uwsep.adapt_model(
        labelled,
        out,
        model=model,
        recordings=recordings,
        label_column=label_column,
        partial=partial,
        stem=stem,
        steps=steps,
        seed=seed,
    )
    if as_json:
        print_json(result.to_dict())
        return
    scores = result.before, result.after
    rows: list[list[object]] = []
    if result.held_out_calls:
        rows.append(
            [f"Missed, of {result.held_out_calls} calls", *(x.missed_count for x in scores)]
        )
    if result.held_out_noise:
        title = f"False, of {result.held_out_noise} without a call"
        rows.append([title, *(x.false_count for x in scores)])
    if not math.isnan(result.after.auc):
        rows.append(["AUC", *(f"{x.auc:.3f}" for x in scores)])
    print_table(["Held out", "Before", "After"], rows)
    lines = [f"Learned {label} from {count} calls" for label, count in result.labels.items()]
    lines += [f"Learned the site's noise in {name}" for name in result.site_stems]
    for line in (*lines, f"Wrote {result.model}"):
        typer.echo(escape_control_characters(line))
