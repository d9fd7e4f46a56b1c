"""A stems model that separates on the CPU without loading PyTorch."""

import os
from functools import cached_property, lru_cache, reduce
from pathlib import Path
from typing import Any, Self
from weakref import WeakKeyDictionary

import numpy as np
from zlib_ng.zlib_ng import crc32
lazy import torch

from uwsep.models.model_file import (
    ModelHeader,
    get_file_revision,
    is_network,
    read_arrays,
    resolve_model_path,
    resolve_network,
)
from uwsep.models.stems.cells import FrequencyCells
from uwsep.models.stems.compiled import CompiledStemNetwork, Topology, load_graph_nodes
from uwsep.models.stems.settings import StemSettings
lazy from uwsep.models.network import Network
lazy from uwsep.models.stems.detector import Detector
lazy from uwsep.models.stems.network import StemNetwork

_UNTRACED_PREFIXES = ("embedding.", "detectors.")
_compiled_networks: WeakKeyDictionary[StemNetwork, tuple[object, CompiledStemNetwork]] = (
    WeakKeyDictionary()
)


class StemModel:
    """The settings and weights of a `StemNetwork`, as NumPy arrays."""

    method = "stems"

    def __init__(
        self, settings: StemSettings, weights: dict[str, np.ndarray], provenance: dict[str, Any]
    ) -> None:
        self.settings, self.weights, self.provenance = settings, weights, provenance
        self.sample_rate = settings.sample_rate
        self.cells = FrequencyCells(settings.cells, settings.n_fft, settings.sample_rate)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.settings, self.weights, self.provenance)

    @classmethod
    def from_network(cls, network: StemNetwork) -> Self:
        """Return a model that shares the weights of `network`, if they are float32 on the CPU."""
        weights = {
            name: (tensor.float() if tensor.is_floating_point() else tensor).cpu().numpy()
            for name, tensor in network.state_dict().items()
        }
        model = cls(network.settings, weights, network.provenance)
        model.network = network
        # Quantising takes as long as separating 4 s, and the caller may have edited any weight.
        checksum = reduce(lambda crc, x: crc32(np.ascontiguousarray(x), crc), weights.values(), 0)
        key = checksum, network.settings
        cached_key, compiled_network = _compiled_networks.get(network, (None, None))
        if compiled_network is None or cached_key != key:
            copies = {name: array.copy() for name, array in weights.items()}
            compiled_network = CompiledStemNetwork(network.settings, copies)
            _compiled_networks[network] = key, compiled_network
        model.compiled_network = compiled_network
        return model

    @cached_property
    def compiled_network(self) -> CompiledStemNetwork:
        """The network for the CPU."""
        return CompiledStemNetwork(self.settings, self.weights)

    @cached_property
    def network(self) -> StemNetwork:
        """The PyTorch network, for a GPU, deep clustering and the detectors."""
        with torch.random.fork_rng(devices=[]):
            network = StemNetwork(self.settings)
        network.load_state_dict({name: torch.tensor(x) for name, x in self.weights.items()})
        network.provenance = self.provenance
        return network.eval()

    def get_detectors(self) -> list[Detector]:
        """Return the detectors of an adapted model, oldest first."""
        return self.network.get_detectors() if self.settings.detectors else []


def resolve_model(model: str | os.PathLike[str] | Network | StemModel) -> Network | StemModel:
    """Like `resolve_network`, but return a `StemModel` for the file of a stems model."""
    if isinstance(model, StemModel) or is_network(model):
        return model
    path = resolve_model_path(model).resolve()
    return _load_stem_model(path, get_file_revision(path)) or resolve_network(path)


@lru_cache(maxsize=2)
def _load_stem_model(path: Path, _revision: tuple[int, ...]) -> StemModel | None:
    """Return None for any file but a valid stems model. `load_model` then reports its fault."""
    try:
        header, arrays = read_arrays(path, "stems")
        return _create_stem_model(header, arrays)
    except ValueError, TypeError, LookupError:
        return None


def _create_stem_model(header: ModelHeader, arrays: dict[str, np.ndarray]) -> StemModel | None:
    settings = StemSettings.model_validate(header.settings)
    weights = {
        name: array.astype(np.float32) if array.dtype.kind == "f" else array
        for name, array in arrays.items()
    }
    nodes = load_graph_nodes(Topology.from_settings(settings))
    expected_names = {arguments[0] for name, arguments, _ in nodes if name == "parameter"}
    names = {name for name in weights if not name.startswith(_UNTRACED_PREFIXES)}
    is_finite = all(np.isfinite(array).all() for array in weights.values())
    if header.scaling or names != expected_names or not is_finite:
        return None
    model = StemModel(settings, weights, header.provenance)
    # This raises if the shapes of the weights don't match each other or the settings.
    model.compiled_network.compute_outputs(np.ones((1, settings.cells)))
    return model
