import shutil
import tomllib

import pytest

import convlet
from convlet_cli import main
from tests import tiny


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """A cache directory for this test alone."""
    monkeypatch.setenv("CONVLET_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def colours(tmp_path):
    return tiny.write_folder(tmp_path / "colours")


@pytest.fixture
def cli(capsys):
    """Runs the command line in this process, and gives its status, output and errors."""

    def run(*arguments):
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        return stop.value.code, *capsys.readouterr()

    return run


@pytest.fixture
def add(cli, tmp_path):
    """Gives what was printed, with single spaces, and the manifest as one table, if it is there."""

    def run(*arguments):
        status, out, err = cli("add", *arguments, "--models", tmp_path / "all", "--id", "m")
        printed = " ".join((out + err).split())
        if status:
            assert not (tmp_path / "all/m").exists()
            return printed, None
        table = tomllib.loads((tmp_path / "all/m/model.toml").read_text())
        shutil.rmtree(tmp_path / "added", ignore_errors=True)
        run.model = convlet.load((tmp_path / "all/m").rename(tmp_path / "added"))
        return printed, table | table["preprocess"]

    return run
