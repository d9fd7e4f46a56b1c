"""The precision of a run."""

from collections.abc import Sequence
from typing import Literal

import torch

from uwsep.models.devices import has_fast_bfloat16
from uwsep.support.errors import InputError

type FabricPrecision = Literal["32-true", "bf16-mixed", "16-mixed"]

_FABRIC_PRECISIONS: dict[str, FabricPrecision] = {
    "float32": "32-true",
    "bfloat16": "bf16-mixed",
    "float16": "16-mixed",
}


def select_precision(precision: str, devices: Sequence[torch.device]) -> FabricPrecision:
    """Return Fabric's name for `machine.precision`. "auto" is the fastest on all of `devices`."""
    is_gpu = devices[0].type == "cuda"
    if precision == "auto":
        fallback = "float16" if is_gpu else "float32"
        precision = "bfloat16" if all(map(has_fast_bfloat16, devices)) else fallback
    if precision == "float16" and not is_gpu:
        raise InputError("machine.precision is float16, which needs a GPU: use auto")
    return _FABRIC_PRECISIONS[precision]
