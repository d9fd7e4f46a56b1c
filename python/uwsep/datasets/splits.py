"""The three dataset splits and their default proportions (Song et al., section 2.3)."""

DEFAULT_SPLIT_WEIGHTS = {"train": 7, "validation": 1, "test": 2}
SPLITS = tuple(DEFAULT_SPLIT_WEIGHTS)
