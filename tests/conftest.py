"""Fixtures that every test folder shares."""

import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

from tests.data import DATA

NO_DATA = f"no test data in {DATA}"

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")


def pytest_configure():
    """A shell's background job ignores SIGINT, and so would the children that tests interrupt."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session", autouse=True)
def cache_dir(tmp_path_factory):
    """Keeps the tests out of the user's own cache."""
    path = tmp_path_factory.mktemp("cache")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CONVLET_CACHE_DIR", str(path))
        yield path


@pytest.fixture
def throwaway_cache(monkeypatch):
    """A cache for one test whose models are never loaded again.

    Each compile lists the whole cache to prune it, so thousands of one-off plans in the shared
    cache would slow every later test.
    """
    with tempfile.TemporaryDirectory(prefix="convlet-cache-") as path:
        monkeypatch.setenv("CONVLET_CACHE_DIR", path)
        yield


@pytest.fixture(scope="session")
def data():
    """The folder of test photos and models."""
    if not DATA.is_dir():
        pytest.skip(f"{NO_DATA}; CONVLET_TEST_DATA names the folder")
    return DATA


@pytest.fixture(scope="session")
def zoo(data, tmp_path_factory):
    """A function from an architecture's name to its ONNX file, with seeded weights."""
    folder = tmp_path_factory.mktemp("zoo")

    def fill(name) -> Path:
        path = folder / f"{name}.onnx"
        if not path.exists():
            command = [sys.executable, data / "zoo" / "fill.py", folder, name]
            subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        return path

    return fill


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return forbid_skipping((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return forbid_skipping((yield))


def forbid_skipping(report):
    """With CONVLET_TEST_NO_SKIP set, only the lack of the whole data folder excuses a test."""
    forbidden = os.environ.get("CONVLET_TEST_NO_SKIP") and report.skipped
    if forbidden and NO_DATA not in str(report.longrepr):
        report.outcome = "failed"
        report.longrepr = f"skipped where nothing may skip: {report.longrepr}"
    return report
