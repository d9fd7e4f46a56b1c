"""The behaviour that all tasks share: fine-tuning from a parent model, and default batching."""

from collections.abc import Generator
from pathlib import Path
from typing import ClassVar

from torch import Tensor

from uwsep.models.model_file import load_model
from uwsep.models.network import Network, NetworkSettings
from uwsep.support.errors import InputError
from uwsep.training.recipe import Recipe
from uwsep.training.task import BatchLoader, Task


class BaseTask[RecipeT: Recipe, NetworkT: Network](Task[RecipeT, NetworkT]):
    """A `Task` whose subclasses supply the examples, losses and validation scores.

    Attributes:
        settings: The network's settings: the recipe's explicit ones, overriding the parent's.
            A subclass may replace those that its data determines, such as the stem names.
        parent: The network that `recipe.start_from` names, if any.
    """

    recipe_type: ClassVar[type[Recipe]]
    network_type: type[NetworkT]
    loader_core_fraction: float = 0.25
    """The fraction of CPU cores that must generate examples to match the network's throughput."""

    def __init__(self, recipe: RecipeT, data_directory: Path | None) -> None:
        self.recipe = recipe
        self.data_directory = data_directory
        self.parent = load_model(recipe.start_from) if recipe.start_from else None
        self.settings: NetworkSettings = recipe.network
        if self.parent is not None:
            if not isinstance(self.parent, self.network_type):
                raise InputError(
                    f"start_from is a {self.parent.method} model, which the task "
                    f"{recipe.task} can't train: name a model from a recipe with the same task"
                )
            explicit_settings = recipe.network.model_dump(exclude_unset=True)
            self.settings = self.parent.settings.override_settings(explicit_settings)

    def build_network(self) -> NetworkT:
        network = self.network_type(self.settings)
        if self.parent is None:
            self.initialise_network(network)
        else:
            network.inherit(self.parent)
        return network

    def initialise_network(self, network: NetworkT) -> None:
        """Set data-dependent values, such as the scaling, in a network that has no parent."""

    def iterate_batches(
        self, load_batches: BatchLoader, start_step: int
    ) -> Generator[dict[str, Tensor]]:
        return load_batches(self.recipe.training.batch_size, start_step)
