"""`uwsep.train`: from a recipe to a model file."""

import os
import sys
from collections.abc import Mapping
from contextlib import ExitStack, closing, suppress
from functools import partial
from pathlib import Path
from typing import Any

import torch

from uwsep.datasets.premixed import find_premixed_examples
from uwsep.models.devices import resolve_device
from uwsep.models.model_file import load_model
from uwsep.models.user_module import validate_module
from uwsep.support.checks import validate_integer, validate_positive_number
from uwsep.support.errors import InputError
from uwsep.training.base_task import BaseTask
from uwsep.training.recipe import Recipe
from uwsep.training.released_runs import read_released_recipes
from uwsep.training.run_directory import RunDirectory, get_selection_score
from uwsep.training.schedule import compute_progress_fraction
from uwsep.training.task_registry import TASKS, RecipeSource, load_recipe

# Lightning Fabric takes seconds to import, so the arguments are validated first.
lazy from uwsep.training.cluster import broadcast_errors
lazy from uwsep.training.loop import run_steps
lazy from uwsep.training.runtime import allocate_cores, launch_fabric, load_batches
lazy from uwsep.training.trainer import Trainer


def train(
    recipe: str | os.PathLike[str] | Mapping[str, Any] | torch.nn.Module,
    out: str | os.PathLike[str],
    *,
    data: str | os.PathLike[str] | None = None,
    module: torch.nn.Module | None = None,
    device: str = "auto",
    max_minutes: float | None = None,
    steps: int | None = None,
    show_progress: bool = True,
) -> Path:
    """Train a network, or resume the run in `out`.

    Args:
        recipe: A TOML file, the name of a shipped recipe, or the same keys in a dict. A
            `torch.nn.Module` here is trained as `module`, with the default settings.
        out: The run directory, for `model.safetensors` (the best by validation so far),
            `checkpoint.safetensors`, `log.csv` and `curves.png`.
        data: A dataset from `uwsep.simulate`, or a directory of recordings with one
            subdirectory for each kind of source, from which each step samples new mixtures.
        module: Your own network, for a recipe whose task is `"module"`. It maps
            `(batch, channels, samples)` to `(batch, sources, samples)`, and is trained in place
            with a permutation-invariant SI-SDR loss. It ends with the best weights.
        device: `"auto"` (every GPU, or else the CPU), `"cpu"`, `"cuda"` or `"cuda:N"`.
        max_minutes: The total length of the run, which the learning rate schedule spans.
            Either this or `steps` replaces the recipe's length. With both, the first ends the run.
        steps: The total length of the run, in optimiser steps.
        show_progress: Whether to show a progress bar and the validation scores on stderr.

    Returns:
        The path of the model file.

    Examples:
        >>> import tempfile, uwsep
        >>> with tempfile.TemporaryDirectory() as out:
        ...     uwsep.train("deep-clustering-chirps", out, steps=1, show_progress=False).name
        'model.safetensors'
    """
    if isinstance(recipe, torch.nn.Module):
        if module is not None:
            raise InputError("recipe is a module already: omit module")
        module = recipe
        recipe = {"task": "module"}
    if not isinstance(recipe, str | os.PathLike | Mapping):
        raise InputError(
            f"recipe must be a name, a path, a dict or an instance of torch.nn.Module, "
            f"not {recipe!r:.60}"
        )
    torch_device = resolve_device(device)
    data_directory = None if data is None else Path(data).expanduser()
    if data_directory is not None and not data_directory.is_dir():
        raise InputError(
            f"there is no directory {data_directory}: data must be a dataset or recordings"
        )
    run_directory = RunDirectory(Path(out).expanduser(), data_directory)
    loaded_recipe = _select_recipe(recipe, module, run_directory)
    loaded_recipe = _override_run_length(loaded_recipe, steps, max_minutes)
    run_directory.assign_recipe(loaded_recipe)
    if module is not None and run_directory.model_header:
        load_model(run_directory.model_path, module=module)  # This verifies its forward method.

    progress = run_directory.progress
    fraction = compute_progress_fraction(loaded_recipe.training, progress.step, progress.seconds)
    if fraction == 1:
        run_directory.check_finished_run()
    if show_progress and progress.step:
        status = "already finished, at" if fraction == 1 else "resuming from"
        print(f"{status} step {progress.step}", file=sys.stderr)
    if fraction == 1:
        return run_directory.model_path

    if data_directory is not None and find_premixed_examples(data_directory):
        raise InputError(
            f"{data_directory} contains audio files of mixtures with their sources, which training "
            "doesn't read: pass the dataset that they were exported from, or recordings by kind"
        )
    task = TASKS[loaded_recipe.task](run_directory.create_task_recipe(), data_directory)
    with ExitStack() as stack:
        if module is not None:
            stack.callback(module.to, next(module.parameters()).device)
        _run_task(task, run_directory, torch_device, show_progress)
    if module is not None:
        load_model(run_directory.model_path, module=module)
    return run_directory.model_path


def _select_recipe(
    source: RecipeSource, module: torch.nn.Module | None, run_directory: RunDirectory
) -> Recipe:
    """Load `source`, with the shipped recipes of 0.1.0 if the run was begun with those."""
    released_recipe = None
    if module is None and run_directory.has_run:
        with suppress(InputError):
            candidate = load_recipe(source, read_released_recipes())
            released_recipe = candidate if run_directory.matches_recipe(candidate) else None
    try:
        recipe = load_recipe(source)
    except InputError:
        if released_recipe is None:
            raise
        return released_recipe
    if recipe.task == "module":
        if module is None:
            raise InputError('the task "module" needs Python: call uwsep.train(..., module=...)')
        return recipe.model_copy(update={"module": validate_module(module)})
    if module is not None:
        raise InputError(f'module needs a recipe whose task is "module", not {recipe.task!r}')
    is_current = released_recipe is None or run_directory.matches_recipe(recipe)
    return released_recipe if released_recipe and not is_current else recipe


def _run_task(
    task: BaseTask, run_directory: RunDirectory, device: torch.device, show_progress: bool
) -> None:
    machine, progress = task.recipe.machine, run_directory.progress
    fabric = launch_fabric(machine, device)
    with ExitStack() as stack:
        with broadcast_errors(fabric):
            identity = (run_directory.path.absolute(), progress.fingerprint, progress.step)
            if fabric.broadcast(identity) != identity:
                raise InputError(
                    "the tasks of one job step train one model, but their directories, recipes or "
                    "data differ: start independent runs with one `srun --ntasks=1` each"
                )
        with broadcast_errors(fabric):
            if fabric.is_global_zero:
                stack.enter_context(run_directory.lock_for_writing())
        worker_count = stack.enter_context(
            allocate_cores(machine, task.loader_core_fraction, fabric)
        )
        gpus = [fabric.device] if fabric.device.type == "cuda" else []
        stack.enter_context(torch.random.fork_rng(devices=gpus))
        trainer = Trainer(task, fabric)
        _restore_state(trainer, run_directory)
        batch_loader = partial(load_batches, task, fabric, worker_count)
        with (
            closing(task.iterate_batches(batch_loader, progress.step)) as batches,
            torch.enable_grad(),
        ):
            run_steps(trainer, batches, progress, run_directory, show_progress=show_progress)
    fabric.barrier()


def _restore_state(trainer: Trainer, run_directory: RunDirectory) -> None:
    """Load the checkpoint, if any, and add the network's settings to the next one's header."""
    progress, network = run_directory.progress, trainer.network
    if run_directory.tensors:
        trainer.load_state(run_directory.tensors)
        run_directory.tensors = {}
    progress.settings = network.settings.model_dump(mode="json")
    progress.scaling = network.scaling if progress.scaling is None else progress.scaling
    network.scaling = trainer.output_network.scaling = progress.scaling
    header = run_directory.model_header
    is_released_model = header is not None and "data_hash" not in header.provenance
    if is_released_model and progress.step and trainer.fabric.is_global_zero:
        # The scores of 0.1.0 may be from other validation mixtures, so they aren't comparable.
        with torch.no_grad():
            stored_network = load_model(run_directory.model_path).to(network.device)
            scores = trainer.task.compute_validation_scores(stored_network)
        run_directory.best_score = get_selection_score(scores)


def _override_run_length(recipe: Recipe, steps: int | None, max_minutes: float | None) -> Recipe:
    if steps is None and max_minutes is None:
        if recipe.training.steps is None and recipe.training.max_minutes is None:
            raise InputError("the run has no length: set steps or max_minutes")
        return recipe
    if steps is not None:
        steps = validate_integer(steps, "steps")
    if max_minutes is not None:
        max_minutes = validate_positive_number(max_minutes, "max_minutes")
    training = recipe.training.model_copy(update={"steps": steps, "max_minutes": max_minutes})
    return recipe.model_copy(update={"training": training})
