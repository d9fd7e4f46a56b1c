"""The `uwsep` command. Its modules import the API lazily, to keep `--help` fast."""

import sys
import warnings
from typing import Annotated

import typer

from uwsep.cli.adapt import run_adapt_command
from uwsep.cli.demo import run_demo_command
from uwsep.cli.evaluate import run_evaluate_command
from uwsep.cli.output import print_message
from uwsep.cli.report import run_report_command
from uwsep.cli.review import run_review_command
from uwsep.cli.separate import run_separate_command
from uwsep.cli.simulate import run_simulate_command
from uwsep.cli.train import run_train_command
from uwsep.support.errors import InputError
lazy from uwsep.support.version import __version__

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command("separate")(run_separate_command)
app.command("review")(run_review_command)
app.command("report")(run_report_command)
app.command("adapt")(run_adapt_command)
app.command("simulate")(run_simulate_command)
app.command("train")(run_train_command)
app.command("evaluate")(run_evaluate_command)
app.command("demo")(run_demo_command)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        typer.echo(f"uwsep {__version__}")
        raise typer.Exit


@app.callback()
def _declare_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Separate underwater sound: ships, sonar, blasts, animals and sea noise."""


def main() -> None:
    """Run a command, and report an `InputError` or `OSError` as one line with no traceback."""
    warnings.showwarning = lambda message, *_, **__: print_message(f"warning: {message}")
    warnings.filterwarnings("ignore", "Glyph .* missing")  # from a file name in a plot title
    try:
        app()
    except (InputError, OSError) as error:
        print_message(f"error: {error}")
        sys.exit(1)
