"""Virtual machines often show a CPU that is older than NumPy's wheels allow."""

import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.deploy.tools import need

COMMAND = [Path(sys.executable).with_name("convlet"), "inspect", "absent.onnx"]
LIBRARY = ["-c", "import convlet; convlet.load('absent.onnx')"]


def last_error(cpu, arguments):
    if np.lib.NumpyVersion(np.__version__) < "2.4.0":
        pytest.skip("needs NumPy 2.4")
    need("qemu-x86_64")
    command = ["qemu-x86_64", "-cpu", cpu, sys.executable, *arguments]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert done.returncode == 1
    return done.stderr.splitlines()[-1]


@pytest.mark.parametrize("arguments", [COMMAND, LIBRARY], ids=["command", "library"])
def test_one_sentence_names_the_cause_and_the_cure(arguments):
    message = last_error("kvm64", arguments)
    assert "this CPU lacks x86-64-v2" in message
    assert message.endswith(f"{shlex.quote(sys.executable)} -m pip install 'numpy<2.4'")


def test_the_oldest_cpu_that_numpy_allows_is_not_refused():
    assert "absent.onnx" in last_error("Nehalem", LIBRARY)
