"""Tracing a module into a graph that is independent of its weights and of all tensor sizes."""

from collections.abc import Callable
from typing import Any

from torch import fx, nn
from torch.fx.proxy import GraphAppendingTracer

from uwsep.models.graph.execution import GraphNode

_IN_PLACE_OPERATORS = {"add_": "add", "iadd": "add", "relu_": "relu"}
_LAYERS = ("conv2d", "linear")


def trace_graph(
    module: nn.Module, function: Callable[..., tuple[Any, ...]], input_count: int
) -> list[GraphNode]:
    """Return the graph of `function`, which calls `module`. This replaces `module`'s parameters.

    `fx.symbolic_trace` is not used, since it patches `nn.Module` for every thread. In-place
    operators become pure ones, so `function` must not read an operand after modifying it.
    """
    graph = fx.Graph()
    tracer = GraphAppendingTracer(graph)
    inputs = [fx.Proxy(graph.placeholder(f"input_{x}"), tracer) for x in range(input_count)]
    for name, _ in list(module.named_parameters()):
        owner_name, _, key = name.rpartition(".")
        parameters: dict[str, Any] = module.get_submodule(owner_name)._parameters
        parameters[key] = fx.Proxy(graph.create_node("get_attr", name), tracer)
    graph.output(tracer.create_arg(function(*inputs)))
    for node in list(graph.nodes):
        _simplify_node(node)
    for node in reversed(list(graph.nodes)):
        if not node.users and node.op not in ("placeholder", "output"):
            graph.erase_node(node)
    indices = {node: index for index, node in enumerate(graph.nodes)}
    return [_serialise_node(node, indices) for node in graph.nodes]


def _get_operator_name(node: Any) -> str | None:
    if not isinstance(node, fx.Node):
        return None
    if not node.op.startswith("call_"):
        return {"placeholder": "input", "get_attr": "parameter"}.get(node.op, node.op)
    name = node.target if isinstance(node.target, str) else node.target.__name__
    return _IN_PLACE_OPERATORS.get(name, name)


def _simplify_node(node: fx.Node) -> None:
    """Remove dropout and layer sizes, and fuse a ReLU or an addition into the preceding layer."""
    name = _get_operator_name(node)
    if name == "dropout":
        _replace_node(node, node.args[0])
    elif name == "layer_norm":
        node.args = node.args[:1]
    elif name == "conv2d":
        *arguments, dilation, group_count = node.args
        if dilation != (1, 1):
            raise NotImplementedError(f"conv2d must have dilation=(1, 1), not {dilation}")
        node.args = tuple(arguments)
        if group_count != 1:
            node.op, node.target, node.args = "call_method", "depthwise_conv2d", node.args[:3]
    elif name in ("relu", "add"):
        for layer, addend in zip(node.args, node.args[::-1], strict=True):
            if _fuse_into_layer(node, layer, addend if name == "add" else None):
                break


def _fuse_into_layer(node: fx.Node, layer: Any, addend: Any) -> bool:
    """Move `node`, a ReLU if `addend` is None, into `layer`. Return whether that is possible."""
    if _get_operator_name(layer) not in _LAYERS or len(layer.users) > 1:
        return False
    if addend is None and "addends" not in layer.kwargs:
        layer.update_kwarg("has_relu", True)
    elif isinstance(addend, fx.Node):
        layer.update_kwarg("addends", (*layer.kwargs.get("addends", ()), addend))
    else:
        return False
    node.prepend(layer)
    _replace_node(node, layer)
    return True


def _replace_node(node: fx.Node, replacement: Any) -> None:
    node.replace_all_uses_with(replacement)
    node.graph.erase_node(node)


def _serialise_node(node: fx.Node, indices: dict[fx.Node, int]) -> GraphNode:
    def serialise_value(value: Any) -> Any:
        if isinstance(value, fx.Node):
            return {"node": indices[value]}
        if isinstance(value, slice):
            return {"slice": [value.start, value.stop, value.step]}
        return list(map(serialise_value, value)) if isinstance(value, list | tuple) else value

    arguments = [node.target] if node.op == "get_attr" else serialise_value(node.args)
    options = {name: serialise_value(value) for name, value in node.kwargs.items()}
    return [_get_operator_name(node), arguments, options]
