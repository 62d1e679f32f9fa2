import shutil
import subprocess

import pytest

from tests import tiny
from tests.service.harness import Server


@pytest.fixture
def models(tmp_path):
    """A folder of models that holds `tiny`."""
    return tiny.write_folder(tmp_path / "models" / "tiny").parent


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    """For 127.0.0.1, and its key."""
    if not shutil.which("openssl"):
        pytest.skip("openssl is not installed")
    folder = tmp_path_factory.mktemp("tls")
    cert, key = folder / "cert.pem", folder / "key.pem"
    command = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext"
    arguments = "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", cert
    subprocess.run([*command.split(), *arguments], check=True, capture_output=True)
    return cert, key


@pytest.fixture(scope="module")
def server(request, tmp_path_factory):
    """Serves `tiny` to a whole test file, with the file's SETTINGS if it has them."""
    folder = tiny.write_folder(tmp_path_factory.mktemp("models") / "tiny").parent
    settings = {"workers": 2, **getattr(request.module, "SETTINGS", {})}
    with Server("--models", folder, **settings) as running:
        yield running
        assert not [line for line in running.log() if "traceback" in line]
