import pytest

from tests import tiny
from tests.watch.broker import Broker
from tests.watch.cameras import WebCamera


@pytest.fixture(scope="module", autouse=True)
def one_worker():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CONVLET_WORKERS", "1")
        patch.setenv("CONVLET_WATCH_INTERVAL", "0.2")
        yield


@pytest.fixture
def camera():
    with WebCamera() as camera:
        yield camera


@pytest.fixture
def broker(tmp_path):
    with Broker(tmp_path) as broker:
        yield broker


@pytest.fixture
def folder(tmp_path):
    """A watch folder with the model "colours", which answers red, green or blue."""
    tiny.write_folder(tmp_path / "home" / "models" / "colours", size=64)
    return tmp_path / "home"


@pytest.fixture(scope="session")
def base(tmp_path_factory):
    """A model to teach on, whose features are a photo's mean colour."""
    return str(tiny.write_folder(tmp_path_factory.mktemp("base") / "colours", size=64))
