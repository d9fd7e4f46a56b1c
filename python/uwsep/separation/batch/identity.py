"""A result's identity: the method, model and options that determine its tracks."""

import hashlib
import json
from dataclasses import is_dataclass
from pathlib import Path
from typing import Any

from uwsep.separation.batch.fingerprints import fingerprint_file
from uwsep.separation.batch.metadata import Metadata, is_from_this_release
from uwsep.separation.batch.request import BatchRequest
from uwsep.separation.method_selection import resolve_candidate_methods
from uwsep.support.checks import convert_to_array
from uwsep.support.code_hashes import hash_callable
lazy from uwsep.models.stems.model import StemModel

type Identity = dict[str, Any]


class IdentityBuilder:
    """Builds the identities of a request, which depend on the channel count under `"auto"`."""

    def __init__(self, request: BatchRequest) -> None:
        self._request = request
        self._identities: dict[int, dict[str, Identity]] = {}

    def build_identities(self, channel_count: int) -> dict[str, Identity]:
        """Map each method that may run on `channel_count` channels to its metadata fields."""
        if channel_count not in self._identities:
            request = self._request
            candidates = resolve_candidate_methods(channel_count, request.method, request.options)
            self._identities[channel_count] = {
                method: {
                    "method_asked": request.method if isinstance(request.method, str) else "auto",
                    "model_sha256": self._hash_method(options),
                    "options": _serialise_options(request, options),
                }
                for method, options in candidates.items()
            }
        return self._identities[channel_count]

    @staticmethod
    def _hash_method(options: dict[str, Any]) -> str | None:
        if "function" in options:
            return hash_callable(options["function"])
        return hash_model(options["model"]) if "model" in options else None


def has_same_identity(metadata: Metadata, identities: dict[str, Identity]) -> bool:
    """Return whether the result in `metadata` has the identity that its method has now."""
    if (identity := identities.get(metadata.get("method", ""))) is None:
        return False
    options = metadata["options"]
    if "seed" in identity["options"]:
        options = {"seed": 0} | options  # Release 0.1.0 could omit it under "auto".
    return all(
        (options if key == "options" else metadata.get(key)) == value
        for key, value in identity.items()
    )


def is_reproducible(metadata: Metadata, identity: Identity | None) -> bool:
    """Return whether the code, model and positions of `identity` can recreate a stored result."""
    return (
        identity is not None
        and is_from_this_release(metadata)
        and all("crc32" in fingerprint for fingerprint in metadata["inputs"])
        and metadata.get("model_sha256") == identity["model_sha256"]
        and metadata["options"].get("positions") == identity["options"].get("positions")
    )


def hash_model(network: Any) -> str:
    """Hash the settings and weights, so that a model file and the loaded model are equal."""
    digest = hashlib.sha256(network.settings.model_dump_json().encode())
    if isinstance(network, StemModel):
        weights = network.weights
    else:
        weights = {name: tensor.cpu().numpy() for name, tensor in network.state_dict().items()}
    for _, array in sorted(weights.items()):
        digest.update(array.tobytes())
    return digest.hexdigest()


def _serialise_options(request: BatchRequest, method_options: dict[str, Any]) -> dict[str, Any]:
    """Return the options that affect the tracks, other than `model`, as JSON values."""
    ignored_names = {"model", "device"} | (request.options.keys() - method_options.keys())
    selection = {"channels": request.channels, "start": request.start, "end": request.end}
    options = {
        name: value
        for name, value in (request.options | selection).items()
        if value is not None and name not in ignored_names
    }
    if isinstance(positions := options.get("positions"), str | Path):
        options["positions"] = fingerprint_file(Path(positions))["ends_sha256"]
    return json.loads(json.dumps(options, default=_encode_json_value))


def _encode_json_value(value: Any) -> Any:
    return vars(value) if is_dataclass(value) else convert_to_array(value).tolist()
