"""The model file: one safetensors file with a network's weights and all its metadata.

Its metadata has one key, `uwsep`, whose value is the JSON of `ModelHeader`. Loading runs no code.
Only the functions that take or return tensors load PyTorch.
"""

import json
import os
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal, TypeIs, overload

import numpy as np
from pydantic import BaseModel, FiniteFloat, ValidationError
from safetensors import SafetensorError, safe_open
lazy import torch
lazy from safetensors.torch import save

from uwsep.support.atomic import write_atomically
from uwsep.support.errors import InputError
from uwsep.support.version import __version__
lazy from uwsep.models.architectures import ARCHITECTURES
lazy from uwsep.models.network import Network
lazy from uwsep.models.user_module import ModuleNetwork, ModuleSettings, validate_module

FORMAT_VERSION = 1
SHIPPED_MODEL_DIRECTORY = Path(__file__).parent / "weights"
MODEL_FILE_NAME = "model.safetensors"
"""The model's file name in a run directory."""

Storage = Literal["float32", "float16"]


class FileHeader(BaseModel):
    """The header fields that are common to all format versions."""

    kind: str
    format_version: int
    written_by: str
    checksum: int | None = None
    """The CRC-32 of the tensors' bytes, in order of name. Checkpoints of 0.1.0 have none."""
    header_checksum: int | None = None
    """The CRC-32 of the other fields, and of the tensors' layout. Files of 0.1.0 have none."""


class ModelHeader(FileHeader):
    """Everything in a model file but the tensors."""

    architecture: str
    settings: dict[str, Any]
    scaling: dict[str, FiniteFloat]
    provenance: dict[str, Any]


def resolve_model_path(path_or_name: str | os.PathLike[str]) -> Path:
    """Return the model file for a path, a run directory or a shipped model's name."""
    shipped_models = {file.stem: file for file in SHIPPED_MODEL_DIRECTORY.glob("*.safetensors")}
    if isinstance(path_or_name, str) and path_or_name in shipped_models:
        return shipped_models[path_or_name]
    if not isinstance(path_or_name, str | os.PathLike):
        raise InputError(
            f"model must be a path, a name or a uwsep network, not {path_or_name!r:.40}"
        )
    path = Path(path_or_name).expanduser()
    if path.is_dir():
        path /= MODEL_FILE_NAME
    if not path.is_file():
        names = ", ".join(sorted(shipped_models))
        hint = f", or a shipped model: {names}" if names else ""
        raise InputError(f"there is no model at {path}: pass a file from `uwsep train`{hint}")
    return path


def save_model(network: Network, path: Path, *, storage: Storage = "float32") -> None:
    """Write `network` to `path`. float16 storage halves the file; it is float32 when loaded."""
    architecture_names = {network_type: name for name, network_type in ARCHITECTURES.items()}
    tensors = {
        name: tensor.half() if storage == "float16" and _fits_float16(tensor) else tensor
        for name, tensor in network.state_dict().items()
    }
    header = ModelHeader(
        kind="model",
        format_version=FORMAT_VERSION,
        written_by=__version__,
        architecture=architecture_names[type(network)],
        settings=network.settings.model_dump(mode="json"),
        scaling=network.scaling,
        provenance=network.provenance,
    )
    write_tensors(path, tensors, header)


@overload
def load_model(path_or_name: str | os.PathLike[str]) -> Network: ...
@overload
def load_model[ModuleT: torch.nn.Module](
    path_or_name: str | os.PathLike[str], *, module: ModuleT
) -> ModuleT: ...
def load_model(
    path_or_name: str | os.PathLike[str], *, module: torch.nn.Module | None = None
) -> torch.nn.Module:
    """Load a trained network, on the CPU and ready to separate.

    Args:
        path_or_name: A model file, a run directory, or the name of a shipped model.
        module: For a model from training your own module, an instance of that module. It receives
            the weights and a `sample_rate`, stays on its device, and is returned.

    Returns:
        `module`, or else a `torch.nn.Module` with its `sample_rate`, `settings`, `scaling` and
        `provenance`.

    Raises:
        InputError: If the file is corrupt, is not a uwsep model, needs a later release, or was
            trained with another module.

    Examples:
        >>> import uwsep
        >>> uwsep.load_model("stems").method
        'stems'
    """
    path = resolve_model_path(path_or_name)
    header, tensors = read_model(path)
    if header.architecture not in ARCHITECTURES:
        raise _create_version_error(path, header, f"the architecture {header.architecture!r}")
    network_type = ARCHITECTURES[header.architecture]
    if unknown_keys := header.settings.keys() - network_type.Settings.model_fields.keys():
        raise _create_version_error(path, header, f"the setting {min(unknown_keys)!r}")
    try:
        settings = network_type.Settings.model_validate(header.settings)
    except ValidationError as error:
        raise _create_corruption_error(path, "its header is not valid") from error
    if isinstance(settings, ModuleSettings):
        if module is None:
            raise InputError(
                f"{path} holds the weights of a user's module, without its code: "
                "load it in Python with uwsep.load_model(path, module=YourModule())"
            )
        adapter = ModuleNetwork(settings, validate_module(module))
        _assign_scaling(adapter, header, path)
        adapter.load_verified_state(tensors, str(path))
        return module
    if module is not None:
        raise InputError(f"{path} is a {header.architecture!r} network of uwsep's: omit module")

    try:
        # Initialising weights draws random numbers, which must not advance the caller's generator.
        with torch.random.fork_rng(devices=[]):
            network = network_type(settings)
        network.load_state_dict(tensors)
    except RuntimeError as error:
        raise _create_corruption_error(path, "its weights do not match its architecture") from error
    if not all(map(_is_finite, tensors.values())):
        raise _create_corruption_error(path, "its weights contain NaN or infinity")
    _assign_scaling(network, header, path)
    network.provenance = header.provenance
    return network.eval()


def read_model(path: Path) -> tuple[ModelHeader, dict[str, torch.Tensor]]:
    """Return a model file's header and tensors, without building its network."""
    header_json, tensors = read_tensors(path, "model")
    try:
        return ModelHeader.model_validate_json(header_json), tensors
    except ValidationError as error:
        raise _create_corruption_error(path, "its header is not valid") from error


def read_arrays(path: Path, architecture: str) -> tuple[ModelHeader, dict[str, np.ndarray]]:
    """Return the header and the verified weights of a model file of `architecture`."""
    with _open_tensor_file(path, "model", "np") as (file, header_json):
        header = ModelHeader.model_validate_json(header_json)
        if header.architecture != architecture:
            raise InputError(f"{path} is a {header.architecture!r} network, not {architecture!r}")
        return header, _read_verified_tensors(path, file, header_json)


def is_network(value: object) -> TypeIs[Network]:
    """Return whether `value` is a `Network`, without loading PyTorch."""
    return "uwsep.models.network" in sys.modules and isinstance(value, Network)


def get_file_revision(path: Path) -> tuple[int, ...]:
    """Return a value that changes when the file is replaced or modified."""
    file_status = path.stat()
    return file_status.st_ino, file_status.st_mtime_ns, file_status.st_size


def resolve_network(model: str | os.PathLike[str] | Network) -> Network:
    """Return `model` if it is loaded already, and otherwise a cached, shared network.

    Loading takes as long as separating five seconds, so a batch must not repeat it per file.
    """
    if isinstance(model, Network):
        return model
    path = resolve_model_path(model).resolve()
    return _load_cached_network(path, get_file_revision(path))


@lru_cache(maxsize=2)
def _load_cached_network(path: Path, _revision: tuple[int, ...]) -> Network:
    return load_model(path)


def write_tensors(path: Path, tensors: dict[str, torch.Tensor], header: FileHeader) -> None:
    """Write a model file or a checkpoint atomically, with its checksums."""
    # Copying separates tied weights, which safetensors rejects.
    host_tensors = {
        name: tensor.detach().to("cpu", copy=True).contiguous() for name, tensor in tensors.items()
    }
    header = header.model_copy(update={"checksum": _compute_checksum(host_tensors)})
    header.header_checksum = _compute_header_checksum(header.model_dump_json(), host_tensors)
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(save(host_tensors, {"uwsep": header.model_dump_json()}))


def read_tensors(path: Path, kind: str) -> tuple[str, dict[str, torch.Tensor]]:
    """Return the header's JSON and the verified tensors of a `"model"` or a `"checkpoint"`."""
    with _open_tensor_file(path, kind, "pt") as (file, header_json):
        return header_json, _read_verified_tensors(path, file, header_json)


@contextmanager
def _open_tensor_file(path: Path, kind: str, framework: str) -> Iterator[tuple[Any, str]]:
    """Yield the open file and its header's JSON, if this release can read it as a `kind`."""
    try:
        with safe_open(path, framework=framework) as file:
            header_json = (file.metadata() or {}).get("uwsep")
            if header_json is None:
                raise InputError(f"{path} contains another program's tensors, not a uwsep {kind}")
            header = FileHeader.model_validate_json(header_json)
            if header.kind != kind:
                raise InputError(f"{path} is a {header.kind}, not a {kind}: pass {MODEL_FILE_NAME}")
            if header.format_version > FORMAT_VERSION:
                raise _create_version_error(path, header, f"format version {header.format_version}")
            yield file, header_json
    except (SafetensorError, ValidationError) as error:
        raise InputError(
            f"{path} is truncated, corrupt, or not a uwsep {kind}: "
            "it must be a complete safetensors file from `uwsep train`"
        ) from error


def _read_verified_tensors(path: Path, file: Any, header_json: str) -> dict[str, Any]:
    header = FileHeader.model_validate_json(header_json)
    tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    if header.checksum not in (None, _compute_checksum(tensors)):
        raise _create_corruption_error(path, "its weights do not match their checksum")
    if header.header_checksum not in (None, _compute_header_checksum(header_json, tensors)):
        raise _create_corruption_error(path, "its header does not match its checksum")
    return tensors


def _assign_scaling(network: Network, header: ModelHeader, path: Path) -> None:
    if header.scaling.keys() != network.scaling.keys():
        raise _create_corruption_error(path, "its scaling does not match its architecture")
    network.scaling = header.scaling


def _compute_header_checksum(header_json: str, tensors: dict[str, Any]) -> int:
    fields = json.loads(header_json)
    fields.pop("header_checksum", None)
    layout = {
        name: [f"torch.{str(tensor.dtype).removeprefix('torch.')}", *tensor.shape]
        for name, tensor in tensors.items()
    }
    return zlib.crc32(json.dumps([fields, layout], sort_keys=True).encode())


def _compute_checksum(tensors: dict[str, Any]) -> int:
    checksum = 0
    for _, tensor in sorted(tensors.items()):
        if not isinstance(tensor, np.ndarray):
            tensor = tensor.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy()
        checksum = zlib.crc32(tensor.data, checksum)
    return checksum


def _is_finite(tensor: torch.Tensor) -> bool:
    # The minimum and maximum expose any NaN or infinity, without copying a large tensor.
    return not tensor.numel() or all(extreme.isfinite() for extreme in tensor.aminmax())


def _fits_float16(tensor: torch.Tensor) -> bool:
    return tensor.is_floating_point() and _is_finite(tensor.half())


def _create_corruption_error(path: Path, reason: str) -> InputError:
    return InputError(f"{path} is corrupt ({reason}): restore it from a copy")


def _create_version_error(path: Path, header: FileHeader, feature: str) -> InputError:
    return InputError(
        f"{path} was written by uwsep {header.written_by} and uses {feature}, "
        f"which uwsep {__version__} does not support: upgrade uwsep"
    )
