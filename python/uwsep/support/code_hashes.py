"""A hash of a callable's code and of everything that it refers to.

`pickle`, `cloudpickle` and `joblib.hash` identify an importable function by its name alone, so
they give an edited function the same hash.
"""

import copyreg
import dis
import functools
import hashlib
import os
import secrets
import sys
import sysconfig
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

_LIBRARY_DIRECTORIES = tuple(
    f"{directory}{os.sep}"
    for directory in (
        *(sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "purelib", "platlib")),
        Path(__file__).parents[1],
    )
)
_SCALAR_TYPES = (type(None), bool, int, float, complex, bytes, str, type(Ellipsis))
_MAX_PATH_LENGTH = 4096


def hash_callable(function: object) -> str:
    """Hash the bytecode, defaults, closure, globals, attributes and weights of `function`.

    Library code counts by its file's size and modification time, as does any file that a string
    or path names. If some state can't be inspected, the hash is random, and so matches no other.
    """
    hasher = _Hasher()
    try:
        hasher.add_value(function)
    except Exception:  # `__reduce_ex__` runs arbitrary code
        return secrets.token_hex(32)
    return hasher.digest.hexdigest()


class _Hasher:
    def __init__(self) -> None:
        self.digest = hashlib.sha256()
        # Holding each value prevents the reuse of its id.
        self._visited: dict[int, tuple[int, object]] = {}

    def add_value(self, value: Any) -> None:
        if type(value) in _SCALAR_TYPES:
            self._add_text(repr(value))
            if isinstance(value, str) and len(value) < _MAX_PATH_LENGTH:
                self._add_file_status(value)
        elif type(value) is tuple:  # Equal tuples may or may not be one object.
            self._add_text(f"tuple {len(value)}")
            for item in value:
                self.add_value(item)
        elif id(value) in self._visited:
            self._add_text(f"reference {self._visited[id(value)][0]}")
        else:
            self._visited[id(value)] = len(self._visited), value
            self._add_object(value)

    def _add_object(self, value: Any) -> None:
        torch = sys.modules.get("torch")
        if isinstance(value, ModuleType):
            self._add_module(value)
        elif isinstance(value, CodeType):
            signature = value.co_argcount, value.co_kwonlyargcount, value.co_varnames
            self.add_value((value.co_code, value.co_consts, value.co_names, signature))
        elif isinstance(value, FunctionType):
            self._add_function(value)
        elif isinstance(value, type):
            self._add_class(value)
        elif type(value) in (list, dict):
            self._add_text(type(value).__name__)
            self.add_value(tuple(value.items() if isinstance(value, dict) else value))
        elif type(value) in (set, frozenset):
            self.add_value(tuple(sorted(value, key=repr)))
        elif isinstance(value, np.ndarray) and not value.dtype.hasobject:
            self._add_text(f"{value.dtype} {value.shape}")
            self.digest.update(value.tobytes())
        elif torch and isinstance(value, torch.Tensor):
            self._add_text(f"{value.dtype} {tuple(value.shape)}")
            self.digest.update(value.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy())
        elif isinstance(value, os.PathLike):
            self.add_value(os.fspath(value))
        elif isinstance(value, staticmethod | classmethod | functools._lru_cache_wrapper):
            self.add_value(value.__wrapped__)
        elif isinstance(value, property | functools.cached_property):
            self.add_value(value.fget if isinstance(value, property) else value.func)
        else:
            reducer = copyreg.dispatch_table.get(type(value))
            parts = reducer(value) if reducer else value.__reduce_ex__(4)
            for part in (parts,) if isinstance(parts, str) else parts:
                self.add_value(tuple(part) if isinstance(part, Iterator) else part)

    def _add_function(self, function: FunctionType) -> None:
        closure = tuple(cell.cell_contents for cell in function.__closure__ or ())
        if _is_library_file(function.__code__.co_filename):
            self._add_text(f"{function.__module__}.{function.__qualname__}")
            self._add_file_status(function.__code__.co_filename)
            # It may be a decorator's wrapper, or a factory's result, with state of the caller's.
            wrapped = getattr(function, "__wrapped__", None)
            if not _is_library_file(getattr(getattr(wrapped, "__code__", None), "co_filename", "")):
                self.add_value((wrapped, closure))
            return
        defaults = function.__defaults__, function.__kwdefaults__
        self.add_value((function.__code__, defaults, closure, vars(function)))
        instructions = list(_iterate_instructions(function.__code__))
        attribute_names = sorted({x.argval for x in instructions if x.opcode in dis.hasname})
        values = [*closure]
        for instruction in instructions:
            name = instruction.argval
            if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME") and name in function.__globals__:
                values.append(function.__globals__[name])
            elif instruction.opname == "IMPORT_NAME":
                spec = find_spec(name.partition(".")[0])
                if spec and not _is_library_file(spec.origin or ""):
                    values.append(__import__(name, fromlist=["*"]))
        self.add_value(tuple(values))
        modules = [value for value in values if _is_own_module(value)]
        for module in modules:  # The list grows with each submodule.
            attributes = [vars(module)[name] for name in attribute_names if name in vars(module)]
            self.add_value(tuple(attributes))
            modules += [x for x in attributes if _is_own_module(x) and x not in modules]

    def _add_class(self, cls: type) -> None:
        self._add_text(f"{cls.__module__}.{cls.__qualname__}")
        module = sys.modules.get(cls.__module__)
        if module and not _is_own_module(module):
            self._add_module(module)
            return
        self.add_value(cls.__bases__)
        for name, attribute in vars(cls).items():
            is_generated = name.startswith(("__", "_abc_")) and not callable(attribute)
            if not is_generated and not name.startswith("__annotate"):
                self.add_value((name, attribute))

    def _add_module(self, module: ModuleType) -> None:
        """Add the name. The functions that use a module of the caller's add its attributes."""
        self._add_text(module.__name__)
        if not _is_own_module(module):
            self._add_file_status(vars(module).get("__file__") or "")

    def _add_file_status(self, path: str) -> None:
        if os.path.isfile(path := os.path.expanduser(path)):  # noqa: PTH111, PTH113 (never raise)
            status = Path(path).stat()
            self._add_text(f"{status.st_size} {status.st_mtime_ns}")

    def _add_text(self, text: str) -> None:
        self.digest.update(f"{len(text)}:{text}".encode(errors="backslashreplace"))


def _iterate_instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _iterate_instructions(constant)


def _is_library_file(path: str) -> bool:
    return path.startswith((*_LIBRARY_DIRECTORIES, "<frozen")) or path in ("built-in", "frozen")


def _is_own_module(value: object) -> bool:
    """Return whether `value` is a module that the caller may have edited, as a notebook is."""
    if not isinstance(value, ModuleType) or value.__name__ in sys.builtin_module_names:
        return False
    return value.__name__ == "__main__" or not _is_library_file(vars(value).get("__file__") or "")
