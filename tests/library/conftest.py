import pytest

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
