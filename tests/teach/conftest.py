import functools

import pytest

from convlet.tools.teach import synthetic
from tests.library.conftest import cache, cli, colours  # noqa: F401
from tests.teach.folders import write_classes


@pytest.fixture(scope="package", autouse=True)
def pictures_drawn_once():
    """They depend only on their seed, and drawing them is most of a teaching on the tiny model."""
    with pytest.MonkeyPatch.context() as patch:
        for draw in synthetic.shapes, synthetic.blur, synthetic.cover:
            patch.setattr(synthetic, draw.__name__, functools.cache(draw))
        yield


@pytest.fixture
def photos(tmp_path):
    return write_classes(tmp_path / "photos", {"warm": "orangered", "cold": "royalblue"})


@pytest.fixture
def out(tmp_path):
    return tmp_path / "models" / "door"


@pytest.fixture
def teach(cli, colours, photos, out):  # noqa: F811
    """Teaches `photos` on the tiny model. Gives the output or, with `fails`, the one error line.

    Tests share one cache of plans and features, unless they ask for the fixture `cache`.
    """

    def run(*arguments, fails=False):
        status, output, errors = cli(
            "teach", "--base", colours, "--images", photos, "--out", out, *arguments
        )
        assert status == int(fails), errors
        if fails:
            assert errors.startswith("error: ") and errors.count("\n") == 1
        return errors if fails else output

    return run
