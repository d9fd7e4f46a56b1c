"""The registry of tasks, and loading a recipe for any of them."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import ConfigDict, field_validator

from uwsep.support.errors import InputError
from uwsep.support.toml_files import (
    Section,
    check_choice,
    find_toml,
    read_toml_table,
    validate_table,
)
from uwsep.support.version import __version__
from uwsep.training.base_task import BaseTask
from uwsep.training.recipe import Recipe
from uwsep.training.tasks.deep_clustering.task import DeepClusteringTask
from uwsep.training.tasks.stems.task import StemsTask
from uwsep.training.tasks.user_module import ModuleTask
from uwsep.training.tasks.waveform import EndToEndTask, LeastSquaresTask, PhysicsTask

type RecipeSource = str | os.PathLike[str] | Mapping[str, Any]

TASKS: dict[str, type[BaseTask]] = {
    "deep-clustering": DeepClusteringTask,
    "end-to-end": EndToEndTask,
    "least-squares": LeastSquaresTask,
    "module": ModuleTask,
    "physics": PhysicsTask,
    "stems": StemsTask,
}
"""Recipes store these names, so none may change."""

SHIPPED_RECIPE_DIRECTORY = Path(__file__).parent / "recipes"
_MAX_INHERITANCE_DEPTH = 32


class RecipeHeader(Section):
    """The keys that select the schema for the rest of a recipe."""

    model_config = ConfigDict(extra="ignore")

    format_version: int = 1
    task: str

    @field_validator("format_version")
    @classmethod
    def _validate_format_version(cls, version: int) -> int:
        if version > 1:
            raise ValueError(f"uwsep {__version__} reads version 1, not {version}: upgrade uwsep")
        return version

    @field_validator("task")
    @classmethod
    def _validate_task(cls, task: str) -> str:
        check_choice(task, TASKS, "task")
        return task


def load_recipe(source: RecipeSource, named_tables: Mapping[str, Any] | None = None) -> Recipe:
    """Load a recipe from a TOML file, the name of a shipped recipe, or a dict of the same keys.

    Args:
        source: The recipe.
        named_tables: By name, the keys of recipes that take precedence over the shipped ones.
    """
    source_name = "recipe" if isinstance(source, Mapping) else str(source)
    table = _resolve_inheritance(source, named_tables or {}, _MAX_INHERITANCE_DEPTH)
    header = validate_table(table, RecipeHeader, source_name)
    return validate_table(table, TASKS[header.task].recipe_type, source_name)


def _resolve_inheritance(
    source: RecipeSource, named_tables: Mapping[str, Any], max_depth: int
) -> dict[str, Any]:
    """Return the keys of `source`, merged over those of the recipe that it `extends`."""
    if isinstance(source, Mapping):
        table, directory = dict(source), Path()
    elif str(source) in named_tables and not Path(source).is_file():
        table, directory = dict(named_tables[str(source)]), Path()
    else:
        path = find_toml(source, SHIPPED_RECIPE_DIRECTORY, "recipe")
        table, directory = read_toml_table(path, "recipe"), path.parent
    if (parent := table.pop("extends", None)) is None:
        return table
    if not isinstance(parent, str | os.PathLike):
        raise InputError(f"extends should name one recipe, not {parent!r:.60}")
    if not max_depth:
        raise InputError(
            f"extends forms a cycle, or a chain of more than {_MAX_INHERITANCE_DEPTH} recipes"
        )
    if (parent_path := Path(parent).expanduser()).suffix or len(parent_path.parts) > 1:
        parent = directory / parent_path
    return _merge_tables(_resolve_inheritance(parent, named_tables, max_depth - 1), table)


def _merge_tables(base: Any, override: Any) -> Any:
    """Merge tables recursively. Any other value of `override` replaces that of `base`."""
    if isinstance(base, Mapping) and isinstance(override, Mapping):
        merged = {key: _merge_tables(base.get(key), value) for key, value in override.items()}
        return {**base, **merged}
    return override
