"""The base class of all networks, which share one file format and one training loop."""

from typing import Any, ClassVar

import torch
from torch import nn

from uwsep.models.settings import NetworkSettings


class Network(nn.Module):
    """A network that a model file can store. `ARCHITECTURES` in `architectures.py` lists them."""

    Settings: ClassVar[type[NetworkSettings]]
    method: ClassVar[str]
    """The separation method that runs this network, which `method="auto"` selects."""

    settings: Any
    """An instance of `Settings`."""
    scaling: dict[str, float]
    """Constants, measured on the training data, that scale the input or the output.

    The constructor gives each a neutral value, and the model file stores them in full precision.
    """
    provenance: dict[str, Any]
    """The training history: the recipe, the step count and the validation scores."""

    def __init__(self, settings: NetworkSettings) -> None:
        super().__init__()
        self.settings = settings
        self.scaling = {}
        self.provenance = {}

    @property
    def sample_rate(self) -> float:
        """The sample rate of the network's input, in Hz."""
        return self.settings.sample_rate

    @property
    def device(self) -> torch.device:
        """The device of the weights."""
        return next(self.parameters()).device

    def inherit(self, parent: Network) -> None:
        """Copy the scaling of `parent`, and each of its tensors whose name and shape match.

        A layer whose shape has changed, such as the output for other stems, keeps its own weights.
        """
        state = self.state_dict()
        matching_weights = {
            name: tensor
            for name, tensor in parent.state_dict().items()
            if name in state and state[name].shape == tensor.shape
        }
        self.load_state_dict(matching_weights, strict=False)
        self.scaling = dict(parent.scaling)
