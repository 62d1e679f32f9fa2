"""Replacing a model folder, and bringing the old one back."""

import itertools
import os
import shlex
import shutil
import signal
import sys

import pytest

import convlet
from convlet.loading.prepare import prepare_source
from convlet.loading.source import locate
from convlet.tools.add.copying import write_folder
from convlet.tools.folders import staging
from convlet.tools.folders.history import roll_back
from convlet.tools.folders.kept import kept_versions
from convlet.tools.folders.terms import Replacing
from convlet_service.core.models.folders import model_folders
from tests import tiny


def answer(path):
    return convlet.load(path).classify(tiny.picture("red"))[0].label


def test_force_keeps_the_old_model_and_prints_how_to_restore_it(cli, colours, tmp_path):
    models, other = tmp_path / "my models", tiny.write_folder(tmp_path / "other", shift=1)
    cli("add", colours, "--models", models)
    (models / "colours/notes.txt").write_text("mine")
    replacing = "add", other, "--models", models, "--id", "colours"
    assert "--force" in cli(*replacing)[2]
    undo = cli(*replacing, "--force")[1].split("replaced with: ")[1].split("\n")[0]
    cli(*replacing, "--force")  # a second mistake
    assert answer(models / "colours") == "green"
    assert cli(*shlex.split(undo)[1:])[0] == 0
    assert answer(models / "colours") == "red"
    assert (models / "colours/notes.txt").read_text() == "mine"
    kept = models / ".colours.replaced-2"
    assert cli("add", kept, "--models", models, "--id", "colours", "--force")[0] == 0
    assert answer(models / "colours") == "green"
    assert model_folders(models) == ({"colours": models / "colours"}, set())


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT])
@pytest.mark.parametrize("rolling_back", [False, True])
def test_a_kill_at_any_step_leaves_one_model_whole_and_the_old_one_kept(
    cache, tmp_path, stop, rolling_back
):
    other = locate(tiny.write_folder(tmp_path / "other", shift=1))
    prepared = prepare_source(other)
    write_folder(other, prepared, tmp_path / "warm")
    tiny.write_folder(tmp_path / "before/m")
    for number in (1, 2):
        tiny.write_folder(tmp_path / f"before/.m.replaced-{number}", shift=1)
    seen, answers = set(), {}

    def answer_once(folder):
        """Most steps leave the same files, which need only one load."""
        files = frozenset((path.name, path.read_bytes()) for path in folder.iterdir())
        if files not in answers:
            answers[files] = answer(folder)
        return answers[files]

    for step in itertools.count():
        models = shutil.copytree(tmp_path / "before", tmp_path / str(step))
        if not (child := os.fork()):
            lines = itertools.count()

            def trace(frame, event, _, lines=lines, step=step):
                if frame.f_code.co_name not in ("_staged", "publish", "_exchange", "prune"):
                    return None
                if next(lines) == step:
                    signal.raise_signal(stop)
                return trace

            try:
                sys.settrace(trace)
                if rolling_back:
                    roll_back(models / "m")
                else:
                    write_folder(other, prepared, models / "m", Replacing(force=True, keep=1))
                os._exit(0)
            finally:
                os._exit(1)
        finished = os.waitpid(child, 0)[1] == 0
        seen.add(found := answer_once(models / "m"))
        assert "red" in [found, *map(answer_once, kept_versions(models / "m").values())]
        if finished:
            break
    assert seen == {"red", "green"}


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_write_clears_away_killed_writes_and_no_others(cli, colours, tmp_path):
    models = tmp_path / "models"
    with staging.beside(models / "slow") as live:
        (live / "model.onnx").touch()
        if not (child := os.fork()):
            with staging.beside(models / "killed") as path:
                (path / "model.onnx").touch()
                signal.raise_signal(signal.SIGKILL)
        os.waitpid(child, 0)
        mine = tiny.write_folder(models / ".convlet-mine")
        assert len(list(models.iterdir())) == 3
        assert cli("add", colours, "--models", models)[0] == 0
        assert set(models.iterdir()) == {live, mine, models / "colours"}
