"""Planning a dataset's shards, and validating its output directory."""

import hashlib
import json
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path

from rich.filesize import decimal

from uwsep.datasets.manifest import (
    MADE_BY,
    MANIFEST_FILE_NAME,
    Manifest,
    read_manifest,
    write_manifest,
)
from uwsep.simulation.recorded import SourceFile
from uwsep.simulation.scenario import Scenario
from uwsep.support.atomic import remove_partial_files
from uwsep.support.errors import InputError

# Each shard is one task, so shards are small: 1,000 examples occupy several workers, and an
# interruption loses only seconds of work.
MAX_SHARD_BYTES = 8 << 20
MAX_SHARD_EXAMPLES = 128
MAX_SHARD_PROPAGATED_S = 8
REFERENCE_FDTD_DISTANCE_M = (
    15  # Beyond this, the cost of an example is proportional to its FDTD distance.
)
PARAMETER_BYTES_PER_TRACK = 150  # An estimate of the size of the JSON parameters.
SHARD_GLOB = "shard-*.safetensors"


def plan_dataset(
    scenario: Scenario, source_files: Sequence[SourceFile], count: int, seed: int
) -> Manifest:
    """Return the initial manifest of a dataset, with `finished` set to false."""
    shard_size = min(MAX_SHARD_EXAMPLES, MAX_SHARD_BYTES // scenario.example_bytes)
    if scenario.channel:
        duration_s = scenario.sample_count / scenario.sample_rate
        equivalent_duration_s = duration_s * max(
            1, scenario.channel.fdtd_distance_m / REFERENCE_FDTD_DISTANCE_M
        )
        shard_size = min(shard_size, int(MAX_SHARD_PROPAGATED_S / equivalent_duration_s))
    scenario_fields = scenario.model_dump(mode="json", exclude_none=True)
    recordings = [source_file._asdict() for source_file in source_files]
    # Paths are excluded, so that moving the recordings does not change the identity.
    pathless_recordings = [{**recording, "path": None} for recording in recordings]
    identity_json = json.dumps([scenario_fields, seed, pathless_recordings], sort_keys=True)
    return Manifest.model_validate(
        {
            "identity": hashlib.sha256(identity_json.encode()).hexdigest()[:32],
            "made_by": MADE_BY,
            "finished": False,
            "count": count,
            "seed": seed,
            "sample_rate": scenario.sample_rate,
            "samples": scenario.sample_count,
            "channels": scenario.channel_count,
            "names": scenario.source_names,
            "shard_size": scenario.shard_size or max(shard_size, 1),
            "split_cycle": scenario.splits.compute_cycle(),
            "scenario": scenario_fields,
            "recordings": recordings,
        }
    )


def reserve_directory(
    directory: Path, plan: Manifest, check_examples: Callable[[Manifest], bool]
) -> Manifest:
    """Write `plan` to `directory` and return its manifest. Raise if it holds another dataset.

    For another release's dataset, `check_examples` raises unless this release reproduces it, and
    returns whether it has any valid shard.
    """
    if (directory / MANIFEST_FILE_NAME).exists():
        stored = read_manifest(directory)
        _check_same_dataset(directory, stored, plan)
        if stored.made_by != plan.made_by and check_examples(stored):
            plan = plan.model_copy(
                update={"made_by": stored.made_by, "shard_size": stored.shard_size}
            )
        if stored.model_copy(update={"finished": False}) == plan:
            plan = stored
    elif any(directory.glob(SHARD_GLOB)):
        raise InputError(
            f"{directory} contains shards but no {MANIFEST_FILE_NAME}: choose another directory"
        )
    remove_partial_files(directory)
    if not plan.finished:
        _check_disk_space(directory, plan)
        write_manifest(directory, plan)
    return plan


def format_dataset_size(manifest: Manifest) -> str:
    """Return a line such as "1,000 examples of 0.125 s: about 8.6 MB in 16 shards"."""
    duration_s = manifest.samples / manifest.sample_rate
    size, shard_count = decimal(_estimate_dataset_bytes(manifest)), manifest.shard_count
    return (
        f"{manifest.count:,} example{'s' * (manifest.count > 1)} of {duration_s:g} s: "
        f"about {size} in {shard_count:,} shard{'s' * (shard_count > 1)}"
    )


def _check_disk_space(directory: Path, plan: Manifest) -> None:
    existing_bytes = sum(path.stat().st_size for path in directory.glob(SHARD_GLOB))
    required_bytes = _estimate_dataset_bytes(plan) - existing_bytes
    if required_bytes > (free_bytes := shutil.disk_usage(directory).free):
        raise InputError(
            f"{directory} needs {decimal(required_bytes)} more, and its disk has "
            f"{decimal(free_bytes)} free: free some space, or lower count"
        )


def _estimate_dataset_bytes(manifest: Manifest) -> int:
    track_count = manifest.channels + len(manifest.names)
    return manifest.count * track_count * (4 * manifest.samples + PARAMETER_BYTES_PER_TRACK)


def _check_same_dataset(directory: Path, stored: Manifest, plan: Manifest) -> None:
    difference = None
    if stored.seed != plan.seed:
        difference = f"seed {stored.seed}"
    elif stored.scenario != plan.scenario:
        keys = stored.scenario | plan.scenario
        changed_keys = [key for key in keys if stored.scenario.get(key) != plan.scenario.get(key)]
        difference = f"a scenario that differs in {', '.join(changed_keys)}"
    elif stored.identity != plan.identity:
        difference = "other recordings"
    elif stored.finished and stored.count > plan.count:
        difference = f"{stored.count:,} examples"
    if difference:
        raise InputError(
            f"{directory} contains another dataset, created with {difference}: "
            "choose another directory"
        )
