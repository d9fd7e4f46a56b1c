"""The compiled kernels, built for the newest instruction set that this CPU supports."""

import os
from importlib import import_module


def _get_default_thread_count() -> int:
    requested_count = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if requested_count.isdecimal():
        return int(requested_count)
    return os.process_cpu_count() or 1


instruction_sets: list[str] = import_module(f"{__name__}.baseline.native").instruction_sets()
instruction_set = os.environ.get("UWSEP_SIMD") or instruction_sets[-1]
if instruction_set not in instruction_sets:
    raise ImportError(f"UWSEP_SIMD is {instruction_set!r}, but this CPU runs {instruction_sets}")

native = import_module(f"{__name__}.{instruction_set}.native")
native.set_default_thread_count(_get_default_thread_count())
