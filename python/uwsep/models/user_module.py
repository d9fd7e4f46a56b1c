"""The adapter that stores a user's `torch.nn.Module` in a model file, without its code."""

import torch
from pydantic import Field
from torch import Tensor, nn

from uwsep.models.network import Network, NetworkSettings
from uwsep.support.errors import InputError

_PROBE_VALUE_COUNT = 256
_PROBE_TOLERANCE = 0.02  # relative; a GPU's TF32 products differ from a CPU's by about 0.001


class ModuleSettings(NetworkSettings):
    """The input that a user's module is trained on. Training takes unset keys from the data."""

    sample_rate: float = Field(default=1, gt=0, le=10e6)
    channels: int = Field(default=1, ge=1, le=256)
    samples: int = Field(default=1, ge=1, le=1 << 28)


class ModuleNetwork(Network):
    """Wraps a module that maps `(batch, channels, samples)` to `(batch, sources, samples)`.

    A model file has no code, so it stores part of the module's output for seeded noise. That
    detects a module whose tensors have the trained shapes, but whose `forward` differs.
    """

    Settings = ModuleSettings
    method = "module"
    settings: ModuleSettings
    probe_output: Tensor

    def __init__(self, settings: ModuleSettings, module: nn.Module) -> None:
        super().__init__(settings)
        self.module = module
        self.scaling = {"mixture_rms": 1.0}
        self.register_buffer("probe_output", torch.zeros(_PROBE_VALUE_COUNT, device=self.device))

    def forward(self, mixture: Tensor) -> Tensor:
        return self.module(mixture)

    def separate_noise(self) -> Tensor:
        """Return the `(sources, samples)` output for seeded noise, in evaluation mode."""
        shape = (1, self.settings.channels, self.settings.samples)
        # Unlike normal values, uniform values don't depend on the CPU's instruction set.
        noise = torch.rand(shape, generator=torch.Generator().manual_seed(0)) - 0.5
        mixture = (noise * 12**0.5 * self.scaling["mixture_rms"]).to(self.device)
        contract = "it must map (batch, channels, samples) to (batch, sources, samples)"
        with torch.no_grad(), torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            try:
                output = self.eval()(mixture)
            except RuntimeError as error:
                reason = str(error).partition("\n")[0]
                raise InputError(
                    f"module failed on a float32 input of shape {shape} ({reason}): {contract}"
                ) from error
        if not isinstance(output, Tensor):
            raise InputError(f"module returned a {type(output).__name__}: {contract}")
        if output.ndim != 3 or output.shape[::2] != shape[::2]:
            raise InputError(f"module mapped {shape} to {tuple(output.shape)}: {contract}")
        return output[0]

    def compute_probe_output(self) -> Tensor:
        """Return equally spaced values of `separate_noise`."""
        output = self.separate_noise().flatten().float().nan_to_num()
        indices = torch.arange(_PROBE_VALUE_COUNT) * len(output) // _PROBE_VALUE_COUNT
        return output[indices]

    def load_verified_state(self, tensors: dict[str, Tensor], origin: str) -> None:
        """Load `tensors`. Raise `InputError`, with the weights unchanged, for another module."""
        state = {name: tensor.clone() for name, tensor in self.state_dict().items()}
        shapes, stored_shapes = (
            {name: tuple(tensor.shape) for name, tensor in table.items()}
            for table in (state, tensors)
        )
        if differences := shapes.items() ^ stored_shapes.items():
            name, _ = min(differences)
            raise InputError(
                f"{origin} was trained with another module: {name} is "
                f"{stored_shapes.get(name, 'absent')} there, but {shapes.get(name, 'absent')} here"
            )
        module_sample_rate = getattr(self.module, "sample_rate", self.sample_rate)
        if module_sample_rate != self.sample_rate:
            raise InputError(
                f"{origin} was trained at {self.sample_rate:g} Hz, but module.sample_rate is "
                f"{module_sample_rate}"
            )
        try:
            self.load_state_dict(tensors)
            error_norm = (self.compute_probe_output() - self.probe_output).norm()
            if error_norm > _PROBE_TOLERANCE * self.probe_output.norm():
                raise InputError(
                    f"{origin} was trained with another module: with the same weights, this one's "
                    "output differs. Restore its forward method, or train it in another directory"
                )
        except BaseException:
            self.load_state_dict(state)
            raise
        if not hasattr(self.module, "sample_rate"):
            vars(self.module)["sample_rate"] = self.sample_rate


def validate_module(module: object) -> nn.Module:
    """Return `module`. Raise `InputError` unless a model file can store its state."""
    if not isinstance(module, nn.Module):
        raise InputError(f"module must be an instance of torch.nn.Module, not {module!r:.60}")
    if next(module.parameters(), None) is None:
        raise InputError("module has no parameters")
    for name, value in module.state_dict(keep_vars=True).items():
        if not isinstance(value, Tensor):
            raise InputError(f"module's state {name!r} is not a tensor: store it in a buffer")
        if nn.parameter.is_lazy(value):
            raise InputError(f"module's {name!r} is lazy: call the module once to initialise it")
    return module
