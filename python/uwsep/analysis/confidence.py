"""The confidence threshold of event tables. The CLI imports it, so it must not load NumPy."""

from numbers import Real

from uwsep.support.errors import InputError

DEFAULT_MIN_CONFIDENCE = 0.5


def check_min_confidence(min_confidence: float) -> None:
    """Raise `InputError` unless `min_confidence` is a number from 0 to 1."""
    if not (isinstance(min_confidence, Real) and 0 <= float(min_confidence) <= 1):
        raise InputError(f"min_confidence must be from 0 to 1, not {min_confidence!r}")
