"""The compiled core's threads, forks, interrupts, argument checks and instruction sets."""

import os
import re
import runpy
import subprocess
import sys
import textwrap
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import uwsep
from uwsep import _core
from uwsep._core import native

KERNEL_SCRIPT = str(Path(__file__).with_name("kernel_outputs.py"))
# Loads the script on first use, so that a forked child can be the first to import the core.
SUBPROCESS_PREAMBLE = f"""
import runpy, numpy as np, uwsep

def compute_kernel_outputs():
    return runpy.run_path({KERNEL_SCRIPT!r})["compute_kernel_outputs"]()
"""
NON_KERNEL_BINDINGS = {
    "instruction_sets",
    "limit_threads",
    "set_default_thread_count",
    "thread_count",
}

compute_kernel_outputs = runpy.run_path(KERNEL_SCRIPT)["compute_kernel_outputs"]


def run_python(code, **environment):
    completed_process = subprocess.run(
        [sys.executable, "-c", SUBPROCESS_PREAMBLE + textwrap.dedent(code)],
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert completed_process.returncode == 0, completed_process.stderr
    return completed_process.stdout.strip()


@pytest.fixture(scope="module")
def expected_outputs():
    with uwsep.limit_threads(1):
        return compute_kernel_outputs()


def test_kernel_outputs_cover_every_binding(monkeypatch):
    names = {name for name in dir(native) if name[0].islower()} - NON_KERNEL_BINDINGS
    spies = {name: mock.Mock(wraps=getattr(native, name)) for name in names}
    for name, spy in spies.items():
        monkeypatch.setattr(native, name, spy)
    compute_kernel_outputs()
    assert "stft" in spies
    assert [name for name, spy in spies.items() if not spy.called] == []


@pytest.mark.parametrize("thread_count", [2, 5])
def test_kernels_are_invariant_to_thread_count(thread_count, expected_outputs):
    with uwsep.limit_threads(thread_count):
        actual_outputs = compute_kernel_outputs()
    for name, expected in expected_outputs.items():
        np.testing.assert_array_equal(actual_outputs[name], expected, err_msg=name, strict=True)


@pytest.mark.parametrize("instruction_set", _core.instruction_sets)
def test_kernels_agree_across_instruction_sets(instruction_set, expected_outputs, tmp_path):
    output_path = tmp_path / "outputs.npz"
    code = f"""
    np.savez({str(output_path)!r}, **compute_kernel_outputs())
    from uwsep._core import instruction_set
    print(instruction_set)
    """
    assert run_python(code, UWSEP_SIMD=instruction_set) == instruction_set
    with np.load(output_path) as actual_outputs:
        for name, expected in expected_outputs.items():
            actual, peak = actual_outputs[name], np.abs(expected).max()
            assert 0 < peak < np.inf, name
            if np.issubdtype(expected.dtype, np.inexact):
                # The cross-power kernel transforms in float32, whatever its input.
                is_double = name.endswith("float64") and not name.startswith("cross-power")
                tolerance = (1e-10 if is_double else 1e-4) * peak
                np.testing.assert_allclose(
                    actual, expected, 0, tolerance, err_msg=name, strict=True
                )
            else:
                np.testing.assert_array_equal(actual, expected, err_msg=name, strict=True)


@pytest.mark.parametrize(
    ("window", "hop", "bin_count", "expected_message"),
    [
        (np.ones(8), 0, 5, "hop must be positive, not 0"),
        (np.ones(16)[::2], 4, 5, "window must be contiguous, but has strides (2)"),
        (np.ones(8), 4, 4, "spectrum must have shape (1, 3, 5), not (1, 3, 4)"),
    ],
)
def test_binding_error_names_invalid_argument(window, hop, bin_count, expected_message):
    with pytest.raises(ValueError, match=re.escape(expected_message)):
        native.stft(np.ones((1, 8)), window, hop, np.empty((1, 3, bin_count), complex))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="requires fork")
@pytest.mark.parametrize(
    "parent_code", ["compute_kernel_outputs()", "import torch; torch.rand(2000, 2000).exp().sum()"]
)
def test_kernels_do_not_deadlock_in_forked_child(parent_code):
    code = f"""
    import os, signal
    {parent_code}
    if os.fork() == 0:
        signal.alarm(60)
        compute_kernel_outputs()
        os._exit(0)
    print(os.wait()[1])
    """
    assert run_python(code, OMP_NUM_THREADS="2") == "0"


@pytest.mark.skipif(os.name != "posix", reason="requires POSIX signals")
def test_keyboard_interrupt_cancels_long_running_kernel(expected_outputs):
    code = """
    import signal
    points = np.random.default_rng(0).random((400_000, 16))
    uwsep.k_means(points[:9], 2)
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_REAL, 0.5)
    try:
        uwsep.k_means(points, 40_000, init=points[:40_000], tol=0)
    except KeyboardInterrupt:
        print("interrupted", len(compute_kernel_outputs()))
    """
    assert run_python(code, OMP_NUM_THREADS="2") == f"interrupted {len(expected_outputs)}"


def test_kernels_restore_denormal_mode():
    uwsep.stft(np.ones(100_000, np.float32))
    assert np.float32(1e-38) / np.float32(16) > 0


def test_array_methods_do_not_import_torch_sklearn_or_matplotlib():
    code = """
    import sys, uwsep.cli.main
    audio = np.random.default_rng(0).laplace(size=(2, 8000))
    for method in ("spatial", "beamform", "auxiva", "ilrma", "fastica"):
        uwsep.separate(audio, 8000, method=method, n_sources=2)
    print(sorted({"torch", "sklearn", "matplotlib"} & sys.modules.keys()))
    """
    assert run_python(code) == "[]"
