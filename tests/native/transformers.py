"""Compares transformers with ONNX Runtime's answers on a machine that lacks it, such as qemu.

    python -m tests.native.transformers record FOLDER    # with ONNX Runtime
    python -m tests.native.transformers check FOLDER     # without

The test data, where there is any, adds a real architecture to the small one.
"""

import subprocess
import sys
from pathlib import Path

import numpy as np

import convlet
from tests.data import DATA, assert_close

TOLERANCES = {"small": {"exact": 1e-4, "fast": 2e-2}, "efficientvit_m0": {"exact": 1e-3}}


def record(folder):
    from tests.onnx_format import transformer
    from tests.onnx_format.helpers import noise, peer

    folder.mkdir(parents=True, exist_ok=True)
    transformer.write(folder / "small.onnx")
    if DATA.is_dir():
        skeleton = DATA / "zoo" / "attention" / "efficientvit_m0.skeleton"
        subprocess.run([sys.executable, DATA / "zoo" / "fill.py", folder, skeleton], check=True)
    for path in folder.glob("*.onnx"):
        x = noise(*convlet.load(path).input_shape)
        np.savez(path.with_suffix(".npz"), x=x, y=peer(path, x)[0])


def check(folder):
    for name in TOLERANCES if DATA.is_dir() else ["small"]:
        recorded = np.load(folder / f"{name}.npz")
        for precision, tolerance in TOLERANCES[name].items():
            model = convlet.load(folder / f"{name}.onnx", precision=precision)
            assert_close(model.run(recorded["x"]), recorded["y"], tolerance)
            print(f"{name} matches, {precision}")


if __name__ == "__main__":
    {"record": record, "check": check}[sys.argv[1]](Path(sys.argv[2]))
