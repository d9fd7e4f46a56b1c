"""Running a traced graph on the compiled layers."""

from collections.abc import Callable, Mapping, Sequence
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from uwsep.dsp.layers import Convolution
from uwsep.models.graph.operators import OPERATORS

type GraphNode = list[Any]
"""`[operator, arguments, options]` as JSON values. `{"node": index}` is an earlier result."""

type _Getter = Callable[[list[Any]], Any]


class _Step(NamedTuple):
    result_index: int
    function: Callable[..., Any]
    arguments: list[_Getter]
    options: dict[str, _Getter]
    released_indices: list[int]
    """The results that no later step reads."""


class Graph:
    """A graph bound to its weights. Any number of threads may run it at once."""

    def __init__(self, nodes: Sequence[GraphNode], weights: Mapping[str, np.ndarray]) -> None:
        self._parameters = [weights[x[1][0]] if x[0] == "parameter" else None for x in nodes]
        self._steps: list[_Step] = []
        self._last_readers: dict[int, int] = {}
        for index, (name, arguments, options) in enumerate(nodes):
            if name in ("input", "parameter"):
                continue
            if name in ("conv2d", "linear"):
                arguments = [arguments[0], self._create_layer(*arguments[1:])]
            getters = list(map(self._create_getter, arguments))
            option_getters = {key: self._create_getter(value) for key, value in options.items()}
            self._steps.append(_Step(index, OPERATORS[name], getters, option_getters, []))
        for index, step_index in self._last_readers.items():
            self._steps[step_index].released_indices.append(index)

    def run(self, *inputs: Any) -> tuple[Any, ...]:
        """Return the outputs of the traced function."""
        results: list[Any] = [*inputs, *self._parameters[len(inputs) :]]
        for index, function, arguments, options, released_indices in self._steps:
            results[index] = function(
                *[get_value(results) for get_value in arguments],
                **{key: get_value(results) for key, get_value in options.items()},
            )
            for released_index in released_indices:
                results[released_index] = None
        return results[-1]

    def _create_layer(self, *arguments: Any) -> Convolution:
        weights, bias = (x and self._parameters[x["node"]] for x in arguments[:2])
        kernels = weights if weights.ndim == 4 else weights[..., None, None]
        return Convolution(kernels, bias, *arguments[2:])

    def _create_getter(self, value: Any) -> _Getter:
        """Return a function from the results so far to `value`, an argument of the next step."""
        match value:
            case {"node": index}:
                self._last_readers[index] = len(self._steps)
                return itemgetter(index)
            case {"slice": bounds}:
                return lambda _: slice(*bounds)
            case list():
                getters = list(map(self._create_getter, value))
                return lambda results: tuple([get_value(results) for get_value in getters])
        return lambda _: value
