"""The stem network on the CPU: its exported graph, run on the compiled layers."""

import json
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from uwsep._core import native
from uwsep.models.graph.execution import Graph, GraphNode
from uwsep.models.stems.settings import PATCH_SIZE, StemSettings
from uwsep.support.memory import retain_freed_buffers
lazy from uwsep.models.stems.export import trace_stem_graph  # loads PyTorch

GRAPH_DIRECTORY: Path = Path(__file__).parent / "graphs"


class Topology(NamedTuple):
    """The settings that determine the graph. The others only change the sizes of its tensors."""

    attention_blocks: int
    temporal_context: bool
    event_head: bool

    @classmethod
    def from_settings(cls, settings: StemSettings) -> Self:
        return cls(*(getattr(settings, name) for name in cls._fields))

    @property
    def file_name(self) -> str:
        suffix = "-context" * self.temporal_context + "-events" * self.event_head
        return f"attention-{self.attention_blocks}{suffix}.jsonl"


@cache
def load_graph_nodes(topology: Topology) -> list[GraphNode]:
    """Return the graph in the package, or else trace it, which loads PyTorch."""
    if (path := GRAPH_DIRECTORY / topology.file_name).exists():
        return list(map(json.loads, path.read_bytes().splitlines()))
    return trace_stem_graph(topology)


class CompiledStemNetwork:
    """Computes the masks and activity of `StemNetwork`, to within about 0.1%."""

    def __init__(self, settings: StemSettings, weights: Mapping[str, np.ndarray]) -> None:
        retain_freed_buffers()
        self._settings = settings
        self._plane_count = weights["entry.weight"].shape[1]
        self._graph = Graph(load_graph_nodes(Topology.from_settings(settings)), weights)

    def compute_outputs(
        self, power: np.ndarray, first_cell: int = 0
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """Map `(frames, cells)` to masks `(stems, frames, cells)`, and to any activity logits."""
        frame_count, cell_count = power.shape
        padded_count = frame_count + -frame_count % PATCH_SIZE
        features = np.empty((padded_count, cell_count, self._plane_count), np.float32)
        features[frame_count:] = 0
        power = np.ascontiguousarray(power, np.float32)
        native.stem_features(power, self._settings.quantile_floor, features[:frame_count])
        with np.errstate(all="ignore"):  # The caller detects non-finite masks.
            outputs, logits = self._graph.run(features.transpose(2, 0, 1)[None], first_cell)
        masks = np.empty((len(self._settings.stems), *power.shape), np.float32)
        native.stem_masks(outputs[0], features[:frame_count, :, 0], masks)
        return masks, None if logits is None else logits[0]
