"""The progress bar, on stderr."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn


@contextmanager
def show_progress_bar(label: str, total: float, *, show: bool) -> Iterator[Callable[[float], None]]:
    """Display a bar with the remaining time, and yield a function that advances it to `total`."""
    if not show:  # Some releases of Rich print an empty line for a disabled bar.
        yield lambda _amount: None
        return
    console = Console(stderr=True)
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn()
    with Progress(
        *columns,
        TimeRemainingColumn(elapsed_when_finished=True),
        console=console,
        redirect_stdout=False,
    ) as progress:
        task_id = progress.add_task(label, total=total)
        yield lambda amount: progress.advance(task_id, amount)
