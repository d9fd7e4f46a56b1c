"""Exporting the stem network's graph. `python -m uwsep.models.stems.export` rewrites `graphs/`."""

import json
from typing import Any

import torch

from uwsep.models.graph.execution import GraphNode
from uwsep.models.graph.tracing import trace_graph
from uwsep.models.model_file import load_model
from uwsep.models.stems.compiled import GRAPH_DIRECTORY, Topology
from uwsep.models.stems.network import StemNetwork
from uwsep.models.stems.settings import StemSettings

_EARLIER_TOPOLOGIES = (Topology(4, False, False), Topology(4, True, True), Topology(5, True, True))


def trace_stem_graph(topology: Topology) -> list[GraphNode]:
    """Return the graph from the features and `first_cell` to the outputs of both heads."""
    with torch.device("meta"):
        network = StemNetwork(StemSettings(**topology._asdict())).eval()

    def run_heads(features: Any, first_cell: Any) -> tuple[Any, Any]:
        encoding = network.encode_features(features, features, first_cell)
        return network.shares(encoding.states), network.compute_activity_logits(encoding)

    return trace_graph(network, run_heads, 2)


def export_graphs() -> dict[str, str]:
    """Map each file name in `GRAPH_DIRECTORY` to its text, with one node on each line."""
    topologies = {Topology.from_settings(load_model("stems").settings), *_EARLIER_TOPOLOGIES}
    return {
        topology.file_name: "".join(f"{json.dumps(x)}\n" for x in trace_stem_graph(topology))
        for topology in topologies
    }


if __name__ == "__main__":
    graphs = export_graphs()
    for path in GRAPH_DIRECTORY.iterdir():
        path.unlink()
    for file_name, text in graphs.items():
        (GRAPH_DIRECTORY / file_name).write_text(text, newline="\n")
