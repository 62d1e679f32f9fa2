import os
import platform
import sysconfig

import pytest

from tests import tiny
from tests.data import ROOT

# Those tests run this very Python as an older x86-64 CPU.
collect_ignore = [] if platform.machine() == "x86_64" else ["test_old_cpus.py"]


@pytest.fixture(autouse=True)
def programs(monkeypatch):
    """Finds what .ci/deploy-tools, pip and Debian have installed."""
    folders = [ROOT / "build/tools/bin", sysconfig.get_path("scripts"), os.environ["PATH"]]
    monkeypatch.setenv("PATH", os.pathsep.join(map(str, [*folders, "/usr/sbin"])))


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return tiny.write_folder(tmp_path_factory.mktemp("models") / "tiny")


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("my photos")
    for colour in tiny.LABELS:
        (folder / f"{colour}, plain.PNG").write_bytes(tiny.picture(colour))
    (folder / "notes.txt").write_text("not a photo")
    return folder
