"""Loading the stems model of a report, and describing it."""

import os
from pathlib import Path
from typing import Any

from uwsep.models.devices import is_cpu_device
from uwsep.reporting.context import ModelInfo
from uwsep.separation.batch.identity import hash_model
from uwsep.separation.method_selection import load_method, resolve_method
from uwsep.separation.separator import RESIDUAL
from uwsep.separation.table import SHIPPED_MODEL


def resolve_stems_model(
    model: Any, device: str, min_confidence: float
) -> tuple[ModelInfo, dict[str, Any]]:
    """Return the model's description, and the options with which any worker can load it."""
    is_cpu_device(device)  # raises if it is invalid
    model = SHIPPED_MODEL if model is None else model
    _, options = resolve_method(1, "stems", {"model": model})
    network, stems = options["model"], load_method("stems").get_track_layout(options, 1).names
    if not isinstance(model, str | os.PathLike):
        name = "A model in memory"
    elif model == SHIPPED_MODEL:
        name = "The stems model of uwsep"
    else:
        model = str(Path(model).expanduser().absolute())  # A worker may be in another directory.
        name = Path(model).name
    info = ModelInfo(
        name,
        hash_model(network),
        (*stems, RESIDUAL),
        float(min_confidence),
        _get_ship_level_error(network.provenance),
    )
    return info, {"model": model, "device": device}


def _get_ship_level_error(provenance: dict[str, Any]) -> dict[str, Any] | None:
    match provenance.get("ship_level_error_db"):
        case {"median": float() | int(), "p90": float() | int(), "split": str()} as error_db:
            return error_db
    return None
