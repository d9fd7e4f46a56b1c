"""Muon (Jordan et al. 2024) for weight matrices and convolutions, and AdamW for other parameters.

`torch.optim.Muon` doesn't support convolutions, and needs a second optimiser for other parameters.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, foreach

from uwsep.models.devices import has_fast_bfloat16

_MIN_MATRIX_DIMENSION = 32  # a narrower parameter is an input, output or depthwise layer's
_MIN_MATRIX_NORM = 1e-12  # avoids division by zero for a zero gradient


class Muon(torch.optim.AdamW):
    """Updates each matrix along its orthogonalised Nesterov momentum.

    The update is scaled to the RMS of Adam's, so one learning rate suits all parameters.
    """

    def __init__(self, parameters: Iterable[Tensor], momentum: float, **options: Any) -> None:
        super().__init__(list(parameters), betas=(momentum, 0.99), **options)

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            # Matrices of one shape are batched, since many small kernel launches would limit a GPU.
            matrices_by_shape = defaultdict(list)
            for parameter in group["params"]:
                if parameter.grad is not None and _is_matrix(parameter):
                    matrices_by_shape[parameter.shape].append(parameter)
            for matrices in matrices_by_shape.values():
                self._update_matrices(matrices, group)
        return super().step(closure)

    def _update_matrices(self, matrices: list[Any], group: dict[str, Any]) -> None:
        gradients, momenta, beta = [], [], group["betas"][0]
        for matrix in matrices:
            if not (state := self.state[matrix]):
                state.update(step=torch.zeros(()), momentum=torch.zeros_like(matrix))
            momenta.append(state["momentum"])
            gradients.append(matrix.grad)
            matrix.grad = None  # so that AdamW skips it
        foreach.lerp_(momenta, gradients, 1 - beta)
        foreach.lerp_(gradients, momenta, beta)
        directions = _orthogonalise_matrices(torch.stack(gradients).flatten(2))
        step_size = group["lr"] * 0.2 * max(directions.shape[1:]) ** 0.5
        updates = directions.to(matrices[0].dtype).reshape(-1, *matrices[0].shape).unbind()
        foreach.mul_(matrices, 1 - group["lr"] * group["weight_decay"])
        foreach.sub_(matrices, updates, alpha=step_size)


def _is_matrix(parameter: Tensor) -> bool:
    if parameter.ndim < 2:
        return False
    return min(len(parameter), parameter[0].numel()) >= _MIN_MATRIX_DIMENSION


def _orthogonalise_matrices(matrices: Tensor) -> Tensor:
    """Apply five Newton–Schulz iterations, with the coefficients of Jordan et al."""
    if matrices.shape[1] > matrices.shape[2]:
        return _orthogonalise_matrices(matrices.mT).mT
    result = matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp_min(_MIN_MATRIX_NORM)
    result = result.bfloat16() if has_fast_bfloat16(result.device) else result
    for _ in range(5):
        gram = result @ result.mT
        polynomial = torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
        result = torch.baddbmm(result, polynomial, result, beta=3.4445)
    return result
