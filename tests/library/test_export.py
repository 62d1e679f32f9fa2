"""The parts of the export that need no PyTorch. `against_pytorch.py` runs the whole."""

import sys

import pytest

from convlet import ConvletError
from convlet.loading.prepare import prepare
from convlet.runner import Runner
from convlet.tools import export
from convlet.tools.export import check
from tests.library.checkpoints import write


def test_a_model_that_convlet_builds_is_not_exported(tmp_path):
    with export.located(write(tmp_path, "vit")) as source:
        assert source.path == tmp_path / "model.safetensors"


def test_without_the_extra_the_error_says_how_to_install_it(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "timm", None)
    folder = write(tmp_path, "timm", architecture="resnet50d")
    message = r"'resnet50d'.*pip install 'convlet\[export\]'"
    with pytest.raises(ConvletError, match=message), export.located(folder):
        pass


@pytest.mark.parametrize("factor", [1.01, float("nan")])
def test_an_export_must_give_the_originals_outputs(tmp_path, factor):
    runner = Runner(prepare(write(tmp_path, "vit")))
    check.outputs("bugs", runner, lambda x: runner.run(x).outputs[0])
    with pytest.raises(ConvletError, match="away from PyTorch"):
        check.outputs("bugs", runner, lambda x: runner.run(x).outputs[0] * factor)


@pytest.mark.parametrize("margin", [(80, 0), (30, 22)], ids=["centre crop", "small margin"])
def test_an_export_must_preprocess_as_the_original_does(tmp_path, margin):
    runner, (x, y) = Runner(prepare(write(tmp_path, "vit"))), margin
    check.preprocessing("bugs", runner, runner.tensor)
    with pytest.raises(ConvletError, match="preprocessing of bugs"):
        check.preprocessing(
            "bugs", runner, lambda p: runner.tensor(p.crop((x, y, 640 - x, 480 - y)))
        )
