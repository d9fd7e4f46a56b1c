"""Importing the function or module that a `FILE.py:NAME` argument names."""

import re
import sys
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from typing import Any

from uwsep.support.errors import InputError


def import_user_method(argument: str) -> Any:
    """Run `FILE.py` and return its callable `NAME`. Return any other `argument` unchanged."""
    if not (match := re.fullmatch(r"(.+\.py)(?::(\w*))?", argument)):
        return argument
    path, name = Path(match[1]).expanduser(), match[2]
    if not name or not path.is_file():
        raise InputError(f"{argument} must be FILE.py:NAME, for an existing file and its function")
    spec = spec_from_file_location(path.stem, path)
    assert spec is not None
    module = module_from_spec(spec)
    sys.modules.setdefault(path.stem, module)
    sys.path.insert(0, str(path.absolute().parent))
    # A cached .pyc would hide an edit of equal size within the same second.
    exec(compile(path.read_bytes(), path.absolute(), "exec"), vars(module))
    method = getattr(module, name, None)
    if not callable(method) or isinstance(method, type):
        raise InputError(f"{path} has no function or torch.nn.Module instance named {name!r}")
    return method
