import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("quick", max_examples=40, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not pytest.importorskip("torch").cuda.is_available():
        pytest.skip("no CUDA device is available")


@pytest.fixture(scope="session")
def field_data():
    """The directory of real recordings, which contains `recordings/`, `array/` and `formats/`."""
    directory = os.environ.get("UWSEP_FIELD_DATA")
    if not directory:
        pytest.skip("UWSEP_FIELD_DATA is not set to a directory of real recordings")
    return Path(directory)


@pytest.fixture
def run_cli(tmp_path):
    """A function that runs `uwsep ARGUMENTS` in `tmp_path`, and returns the completed process."""

    def run_command(*arguments):
        command_line = [sys.executable, "-m", "uwsep", *map(str, arguments)]
        return subprocess.run(
            command_line, cwd=tmp_path, capture_output=True, text=True, timeout=300
        )

    return run_command


@pytest.fixture(scope="module")
def browser():
    """Headless Chromium. While it is open, Playwright runs an event loop in the main thread."""
    if not (executable_path := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not on PATH")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=executable_path)
        yield chromium
        chromium.close()


@pytest.fixture
def browser_page(browser):
    """A page in a new browser context. An uncaught JavaScript error fails the test."""
    context = browser.new_context(viewport={"width": 1366, "height": 768})
    errors = []
    context.on("weberror", lambda web_error: errors.append(web_error.error))
    yield context.new_page()
    context.close()
    assert not errors
