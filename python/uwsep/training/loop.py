"""The training loop: optimiser steps, with periodic logging, validation and checkpoints."""

import statistics
import sys
from collections.abc import Iterator

from torch import Tensor

from uwsep.support.errors import InputError
from uwsep.support.progress import show_progress_bar
from uwsep.training.report_files import LogRow
from uwsep.training.run_directory import CheckpointHeader, RunDirectory
from uwsep.training.schedule import (
    ActiveTimeClock,
    compute_learning_rate,
    compute_progress_fraction,
)
from uwsep.training.trainer import Trainer

LOG_ROW_COUNT = 200
MAX_SKIPPED_STEPS = 30
"""Consecutive steps with a non-finite gradient. float16 takes up to 16 to find its loss scale."""
_MIN_INTERVAL_S = 1e-9  # avoids division by zero with a coarse clock


def run_steps(
    trainer: Trainer,
    batches: Iterator[dict[str, Tensor]],
    progress: CheckpointHeader,
    run_directory: RunDirectory,
    *,
    show_progress: bool,
) -> None:
    """Train from `progress` to the end of the run. Only the process of rank 0 writes files."""
    fabric, training = trainer.fabric, trainer.training
    show_progress = show_progress and fabric.is_global_zero
    fraction = compute_progress_fraction(training, progress.step, progress.seconds)
    checkpoint_time_s, skipped_step_count = progress.seconds, 0
    accumulator = LossAccumulator(progress.seconds)
    with (
        ActiveTimeClock(progress.seconds) as clock,
        show_progress_bar("Training", 1, show=show_progress) as advance_bar,
    ):
        advance_bar(fraction)
        batch = next(batches)
        while fraction < 1:
            midpoint = compute_progress_fraction(training, progress.step + 0.5, progress.seconds)
            loss_tensors = trainer.compute_gradients(batch, progress.step, midpoint)
            # The next batch is prepared while a GPU runs the backward pass.
            request_time_s = clock.get_elapsed_s()
            batch = next(batches)
            accumulator.data_wait_s += clock.get_elapsed_s() - request_time_s
            losses = trainer.update_weights(loss_tensors, progress.step)
            progress.step += 1
            # All ranks use the clock of rank 0, so that they stop at the same step.
            progress.seconds = fabric.broadcast(clock.get_elapsed_s())
            previous_fraction = fraction
            fraction = compute_progress_fraction(training, progress.step, progress.seconds)
            advance_bar(fraction - previous_fraction)
            skipped_step_count = 0 if losses else skipped_step_count + 1
            has_skipped_all_steps = fraction == 1 and skipped_step_count == progress.step
            if skipped_step_count == MAX_SKIPPED_STEPS or has_skipped_all_steps:
                raise InputError(
                    f"training diverged at step {progress.step}: lower training.learning_rate, "
                    'or set machine.precision = "float32"'
                )
            if not fabric.is_global_zero:
                continue

            if losses:
                accumulator.losses.append(losses)
            is_validation_due = _crosses_boundary(previous_fraction, fraction, training.validations)
            if is_validation_due or _crosses_boundary(previous_fraction, fraction, LOG_ROW_COUNT):
                row = accumulator.create_log_row(
                    progress, compute_learning_rate(training, midpoint)
                )
                if is_validation_due:
                    row |= _run_validation(trainer, progress, run_directory, show_progress)
                progress.log.append(row)
                run_directory.write_log(progress)
                accumulator = LossAccumulator(clock.get_elapsed_s())
            checkpoint_interval_s = trainer.task.recipe.machine.checkpoint_seconds
            if fraction == 1 or progress.seconds - checkpoint_time_s >= checkpoint_interval_s:
                run_directory.write_checkpoint(progress, trainer.get_state())
                checkpoint_time_s = clock.get_elapsed_s()


class LossAccumulator:
    """The losses, and the time spent waiting for batches, since the previous log row."""

    def __init__(self, start_time_s: float) -> None:
        self.start_time_s = start_time_s
        self.data_wait_s = 0.0
        self.losses: list[dict[str, float]] = []

    def create_log_row(self, progress: CheckpointHeader, learning_rate: float) -> LogRow:
        """Return the next log row, with the mean of each loss."""
        interval_s = max(progress.seconds - self.start_time_s, _MIN_INTERVAL_S)
        values = {
            "minutes": progress.seconds / 60,
            "learning_rate": learning_rate,
            "data_share": self.data_wait_s / interval_s,
        }
        for name in dict.fromkeys(name for losses in self.losses for name in losses):
            values[name] = statistics.fmean(
                losses[name] for losses in self.losses if name in losses
            )
        return {"step": progress.step} | {
            name: _round_for_log(value) for name, value in values.items()
        }


def _run_validation(
    trainer: Trainer, progress: CheckpointHeader, run_directory: RunDirectory, show_progress: bool
) -> LogRow:
    """Validate, save the model if it is the best so far, and return the scores as log columns."""
    scores = trainer.compute_validation_scores()
    is_saved = run_directory.save_model_if_best(trainer.output_network, scores, progress)
    if show_progress:
        prefix = f"step {progress.step}, {progress.seconds / 60:.1f} min"
        summary = ", ".join(f"{name} {score:.3f}" for name, score in scores.items())
        print(f"{prefix}: {summary}{' (saved)' if is_saved else ''}", file=sys.stderr, flush=True)
    return {f"validation_{name}": _round_for_log(score) for name, score in scores.items()}


def _round_for_log(value: float) -> float:
    return float(f"{value:.5g}")


def _crosses_boundary(start_fraction: float, end_fraction: float, interval_count: int) -> bool:
    """Return whether a step completes one of `interval_count` equal intervals of the run."""
    return int(end_fraction * interval_count) > int(start_fraction * interval_count)
