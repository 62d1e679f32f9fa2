"""Writing a model needs little memory beyond the model."""

import subprocess
import sys

SCRIPT = """
import re, sys
from pathlib import Path
import numpy as np
from convlet.formats.onnx.writer import write
from convlet.graph import Builder

def peak():
    return 1024 * int(re.search(r"VmHWM:\\s*(\\d+)", Path("/proc/self/status").read_text())[1])

b, before = Builder(), peak()
x = b.input("image", (1, 4, 4, 256))
for _ in range(24):
    x = b.conv(x, np.ones((256, 3, 3, 256), np.float32), padding=(1, 1, 1, 1))
write(b.finish({"y": x}), Path(sys.argv[1]))
print(peak() - before)
"""


def test_the_weights_are_not_copied(tmp_path):
    """In a process of its own, since protobuf's memory is not Python's to trace."""
    file = tmp_path / "m.onnx"
    grown = int(subprocess.check_output([sys.executable, "-c", SCRIPT, file]))
    assert 50e6 < grown < 1.5 * file.stat().st_size
