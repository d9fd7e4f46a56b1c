import functools
import os
import subprocess
import sys
import threading
from types import ModuleType

import pytest
import torch

from uwsep.support.code_hashes import hash_callable

HELPER_SOURCE = "OFFSET = 10\ndef shift(x): return x + OFFSET"
SOURCE = """
import dataclasses, functools, pathlib, re, numpy as np, helper
from scipy.signal import butter, lfilter
TAPS, PATTERN = np.array([11.0, 1]), re.compile("a")

@dataclasses.dataclass
class Filter:
    gain: float
    def apply(self, x): return x * self.gain * self.scale
    @property
    def scale(self): return 12

@functools.cache
def get_order(): return 13

def create_function(exponent, band_filter):
    def separate(x, sample_rate, cutoff=14):
        butter(get_order(), cutoff / sample_rate, "low" if x in {"a", "b", "c"} else PATTERN)
        return [np.sin(helper.shift(band_filter.apply(lfilter(TAPS, 1, y)))) ** exponent for y in x]
    return separate

function = functools.partial(create_function(15, Filter(16)), sample_rate=17)
"""


def hash_source(source, helper_source, monkeypatch):
    modules = {"helper": helper_source, "user_code": source}
    for name, text in modules.items():
        monkeypatch.setitem(sys.modules, name, module := ModuleType(name))
        exec(text, vars(module))
    return hash_callable(module.function)


@pytest.mark.parametrize(
    ("old", "new"),
    [*((str(number), "99") for number in range(10, 18)), ("np.sin", "np.cos"), ("x + ", "x - ")],
)
def test_hash_changes_with_any_referenced_code_or_value(monkeypatch, old, new):
    original_hash = hash_source(SOURCE, HELPER_SOURCE, monkeypatch)
    assert hash_source(f"# A comment.\n{SOURCE}", HELPER_SOURCE, monkeypatch) == original_hash
    edited_sources = (source.replace(old, new) for source in (SOURCE, HELPER_SOURCE))
    assert hash_source(*edited_sources, monkeypatch) != original_hash


def test_hash_is_equal_in_separate_processes(tmp_path):
    (tmp_path / "helper.py").write_text(HELPER_SOURCE)
    source = SOURCE.replace("from scipy.signal import butter, lfilter", "")
    (script := tmp_path / "script.py").write_text(
        f"{source}\nfrom uwsep.support.code_hashes import hash_callable\n"
        "print(hash_callable(function))"
    )
    first_hash, second_hash = (
        subprocess.check_output([sys.executable, script], env=os.environ | {"PYTHONHASHSEED": seed})
        for seed in "12"
    )
    assert first_hash == second_hash


def test_hash_covers_weights_and_named_files(tmp_path):
    module, path = torch.nn.Sequential(torch.nn.Conv1d(1, 2, 3), torch.nn.GRU(2, 2)), tmp_path / "w"
    path.write_text("1")
    function = functools.partial(lambda x, sample_rate, network: path.read_text(), network=module)
    hashes = [hash_callable(function), hash_callable(function)]
    module[0].bias.data += 1
    hashes.append(hash_callable(function))
    path.write_text("22")
    hashes.append(hash_callable(function))
    assert hashes[0] == hashes[1]
    assert len(set(hashes)) == 3


def test_hash_of_uninspectable_state_matches_no_other():
    function = functools.partial(print, threading.Lock())
    assert hash_callable(function) != hash_callable(function)
