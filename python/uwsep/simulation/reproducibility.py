"""The check that this release may continue a dataset that another release began."""

from pathlib import Path

import numpy as np

from uwsep.datasets.manifest import MADE_BY, Manifest
from uwsep.datasets.shards import is_shard_valid, read_example
from uwsep.simulation.examples import ExampleGenerator
from uwsep.support.errors import InputError

MAX_COMPARED_EXAMPLES = 16
# The relative RMS difference that float32 rounding may cause in a generator's phases.
ROUNDING_TOLERANCE = 1e-3


def check_reproducibility(
    directory: Path, stored: Manifest, generator: ExampleGenerator, solver_tolerance: float
) -> bool:
    """Regenerate the first valid shard's examples, and raise `InputError` if they differ.

    Either release's mixture may be in error by `solver_tolerance`, relative to its RMS.

    Returns:
        Whether there was a valid shard to compare.
    """
    valid_shards = (
        index for index in range(stored.shard_count) if is_shard_valid(directory, stored, index)
    )
    if (shard_index := next(valid_shards, None)) is None:
        return False
    tolerances = {
        "sources": ROUNDING_TOLERANCE,
        "mixture": ROUNDING_TOLERANCE + 2 * solver_tolerance,
    }
    indices = stored.get_shard_indices(shard_index)[:MAX_COMPARED_EXAMPLES]
    for index, example in zip(indices, generator.generate_examples(indices), strict=True):
        stored_example = read_example(directory, stored, index)
        for name, tolerance in tolerances.items():
            expected = getattr(stored_example, name).astype(float)
            error = np.linalg.norm(getattr(example, name) - expected)
            if not error <= tolerance * np.linalg.norm(expected):
                raise InputError(
                    f"{directory} was created with {stored.made_by}, and {MADE_BY} does not "
                    f"reproduce the {name} of its example {index}: continue it with "
                    f"{stored.made_by}, or choose another directory"
                )
    return True
