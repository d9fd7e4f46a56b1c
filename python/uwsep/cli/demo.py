"""`uwsep demo`."""

from pathlib import Path
from typing import Annotated

import typer

from uwsep.cli.output import JsonFlag, print_json, print_message, print_table
lazy from uwsep.evaluation.demo import run_demo
lazy from uwsep.reporting.demo import create_demo_report

_COLUMN_TITLES = {
    "si_sdr": "SI-SDR (dB)",
    "si_sdr_improvement": "Improvement (dB)",
    "similarity": "Similarity",
    "psr": "PSR",
    "sir_m": "SIR_M",
}


def run_demo_command(
    scene: Annotated[str, typer.Option(help="harbour or three-chirps.")] = "harbour",
    out: Annotated[Path, typer.Option("--out", "-o", help="The output directory.")] = Path(
        "uwsep-demo"
    ),
    as_json: JsonFlag = False,
) -> None:
    """Simulate and separate a scene, print the scores, and save the tracks and a report."""
    scores = run_demo(scene, out / scene)
    columns = {key: scores[key].tolist() for key in _COLUMN_TITLES}
    if as_json:
        print_json({"names": scores.names} | columns)
    else:
        print_table(
            ["Source", *_COLUMN_TITLES.values()], zip(scores.names, *columns.values(), strict=True)
        )
    print_message(f"The tracks and spectrograms.png are in {out / scene}")
    if scene == "harbour":
        print_message(f"A noise report of two simulated days is {create_demo_report(out)}")
