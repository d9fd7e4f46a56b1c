"""Every example in the manual and the docstrings runs."""

import doctest
import importlib
import re
from pathlib import Path

import pytest

import uwsep

ROOT = Path(__file__).parents[1]
PACKAGE = Path(uwsep.__file__).parent
PAGES = [
    page
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if "```python" in page.read_text("utf-8")
]
MODULES = [
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts)
    for path in sorted(PACKAGE.rglob("*.py"))
    if ">>> " in path.read_text("utf-8")
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = page.read_text("utf-8")
    if "uwsep-demo/harbour" in text:
        from uwsep.evaluation.demo import run_demo

        run_demo("harbour", Path("uwsep-demo/harbour"))
    blocks = re.findall(r"^```python\n(.*?)^```", text, re.M | re.S)
    assert blocks
    exec(compile("\n".join(blocks), page.name, "exec"), {"__name__": "example"})


@pytest.mark.parametrize("name", MODULES)
def test_module_doctests_pass(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    failure_count, example_count = doctest.testmod(importlib.import_module(name))
    assert (failure_count, example_count > 0) == (0, True)
