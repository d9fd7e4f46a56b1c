"""Axis formatting shared by the plots."""


def select_time_unit(duration_s: float) -> tuple[str, int]:
    """Return the unit for a time axis of `duration_s`, and the number of seconds per unit."""
    return ("h", 3600) if duration_s > 7200 else ("min", 60) if duration_s > 300 else ("s", 1)
