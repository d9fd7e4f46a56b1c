"""Dataset generation: one task per shard, run on threads or a cluster."""

import functools
import os
import secrets
import sys
from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from pathlib import Path
from typing import Any

from uwsep.audio.reading import PathLike
from uwsep.datasets.dataset import Dataset
from uwsep.datasets.manifest import (
    MADE_BY,
    MANIFEST_FILE_NAME,
    Manifest,
    read_manifest,
    write_manifest,
)
from uwsep.datasets.shards import is_shard_valid, write_shard
from uwsep.simulation.examples import ExampleGenerator
from uwsep.simulation.planning import (
    SHARD_GLOB,
    format_dataset_size,
    plan_dataset,
    reserve_directory,
)
from uwsep.simulation.recorded import SourceFile, find_source_files
from uwsep.simulation.reproducibility import check_reproducibility
from uwsep.simulation.scenario import Scenario, load_scenario
from uwsep.support.atomic import remove_partial_files
from uwsep.support.checks import validate_integer
from uwsep.support.errors import InputError
from uwsep.support.locking import lock_directory
from uwsep.support.parallel.cancellation import raise_if_cancelled
from uwsep.support.parallel.executors import run_tasks
from uwsep.support.progress import show_progress_bar
from uwsep.support.toml_files import validate_table

MAX_EXAMPLE_COUNT = 1_000_000_000


def simulate(
    scenario: PathLike | Mapping[str, Any],
    out: PathLike,
    *,
    count: int,
    seed: int = 0,
    executor: Executor | None = None,
    recordings: PathLike | Sequence[PathLike] | None = None,
    show_progress: bool = True,
) -> Dataset:
    """Generate a dataset of mixtures and their sources, and return it.

    An example depends only on the scenario, the seed and its index. So the same call completes
    an interrupted dataset and regenerates corrupt shards, and a larger `count` extends it.
    Another release's dataset is continued only if this one reproduces its stored examples.

    Args:
        scenario: A TOML file, a dict of the same keys, or the name of a shipped scenario:
            "harbour", "three-chirps", "bubbly-lines", "bubbly-ships", "bubbly-wake" or
            "random-water".
        out: The output directory. It must not contain a different dataset.
        count: The total number of examples in all splits.
        seed: The same seed gives the same examples, bit for bit on one CPU model.
        executor: Runs the shard tasks; a thread pool by default. Its workers must have access to
            `out` and the recordings at the same paths.
        recordings: The audio for the scenario's recorded sources. A directory is split by
            recording. With one file for each recorded source, each file is split in time.
        show_progress: Show the expected size and a progress bar, on stderr.

    Examples:
        >>> import tempfile, uwsep
        >>> with tempfile.TemporaryDirectory() as directory:
        ...     uwsep.simulate("three-chirps", directory, count=10).split_sizes()
        {'train': 7, 'validation': 1, 'test': 2}
    """
    count = validate_integer(count, "count", maximum=MAX_EXAMPLE_COUNT)
    seed = validate_integer(seed, "seed", minimum=0, maximum=2**128)
    parsed_scenario = load_scenario(scenario)
    recordings_argument = [recordings] if isinstance(recordings, str | os.PathLike) else recordings
    paths = [Path(path).expanduser() for path in recordings_argument or parsed_scenario.recordings]
    source_files = find_source_files(parsed_scenario, paths)
    # Raise errors that affect every example before the output directory is modified.
    generator = ExampleGenerator(parsed_scenario, seed, source_files)
    generator.check_first_examples()
    directory = Path(out).expanduser().absolute()
    plan = plan_dataset(parsed_scenario, source_files, count, seed)
    tolerance = parsed_scenario.channel.solver_tolerance if parsed_scenario.channel else 0.0
    with lock_directory(directory):
        manifest = reserve_directory(
            directory,
            plan,
            lambda stored: check_reproducibility(directory, stored, generator, tolerance),
        )
        return Dataset(directory, _generate_shards(directory, manifest, executor, show_progress))


def _generate_shards(
    directory: Path, manifest: Manifest, executor: Executor | None, show_progress: bool
) -> Manifest:
    """Write each shard that is missing or corrupt, and return the finished manifest."""
    if show_progress:
        print(format_dataset_size(manifest), file=sys.stderr)
    task = functools.partial(
        _ensure_shard, str(directory), manifest.identity, MADE_BY, secrets.token_hex(8)
    )
    try:
        with show_progress_bar("Simulating", manifest.count, show=show_progress) as advance:
            run_tasks(
                task,
                range(manifest.shard_count),
                lambda _, example_count: advance(example_count),
                executor,
            )
    except InputError:
        if not any(directory.glob(SHARD_GLOB)):
            # Release the directory, so that it can be reused with a corrected scenario.
            (directory / MANIFEST_FILE_NAME).unlink(missing_ok=True)
        raise
    remove_partial_files(directory)
    if not manifest.finished:
        manifest = manifest.model_copy(update={"finished": True})
        write_manifest(directory, manifest)
    return manifest


def _ensure_shard(
    directory: str, identity: str, release: str, run_id: str, shard_index: int
) -> int:
    """Write a shard unless a valid one exists, and return its example count."""
    if release != MADE_BY:
        raise InputError(f"a worker runs {MADE_BY}: install {release} on every worker")
    manifest, generator = _load_worker_state(directory, identity, run_id)
    indices = manifest.get_shard_indices(shard_index)
    if not is_shard_valid(Path(directory), manifest, shard_index):
        examples = generator.generate_examples(indices)
        raise_if_cancelled()
        # A run that fails before writing any shard removes its manifest.
        if Path(directory, MANIFEST_FILE_NAME).exists():
            write_shard(Path(directory), manifest, shard_index, examples)
    return len(indices)


@functools.lru_cache(maxsize=2)
def _load_worker_state(
    directory: str, identity: str, run_id: str
) -> tuple[Manifest, ExampleGenerator]:
    """Read the manifest once per `run_id`, so that serialised tasks need not include it."""
    if not Path(directory, MANIFEST_FILE_NAME).is_file():
        raise InputError(f"a worker can't access {directory}: write to a shared file system")
    manifest = read_manifest(Path(directory))
    if manifest.identity != identity:
        raise InputError(f"a worker found another dataset at {directory}: choose another directory")
    scenario = validate_table(manifest.scenario, Scenario, f"{directory}'s scenario")
    source_files = [SourceFile(**fields) for fields in manifest.recordings]
    return manifest, ExampleGenerator(scenario, manifest.seed, source_files)
