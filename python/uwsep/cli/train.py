"""`uwsep train`."""

from pathlib import Path
from typing import Annotated

import typer
lazy import torch

import uwsep
from uwsep.cli.output import JsonFlag, print_json
from uwsep.support.text import escape_control_characters


def run_train_command(
    recipe: Annotated[
        str, typer.Argument(help="A TOML file, or a shipped recipe such as deep-clustering-chirps.")
    ],
    out: Annotated[Path, typer.Option("--out", "-o", help="The run directory.")],
    data: Annotated[
        Path | None,
        typer.Option(help="A dataset, or recordings with a subdirectory for each kind of source."),
    ] = None,
    max_minutes: Annotated[
        float | None, typer.Option(help="The time limit. Overrides the recipe's length.")
    ] = None,
    steps: Annotated[
        int | None, typer.Option(help="The step count. Overrides the recipe's length.")
    ] = None,
    device: Annotated[str, typer.Option(help="auto, cpu, cuda or cuda:N.")] = "auto",
    as_json: JsonFlag = False,
) -> None:
    """Train a network, and print its model file's path. Run it again to resume."""
    model_path = uwsep.train(
        recipe, out, data=data, device=device, max_minutes=max_minutes, steps=steps
    )
    is_distributed = torch.distributed.is_available() and torch.distributed.is_initialized()
    if is_distributed and torch.distributed.get_rank():  # Only rank 0 prints.
        return
    if as_json:
        print_json({"model": model_path, **uwsep.load_model(model_path).provenance})
    else:
        typer.echo(escape_control_characters(model_path))
