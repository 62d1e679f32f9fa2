"""The attributes and arrays of an HDF5 file, which `hdf5_child` reads in another process."""

import json
import math
import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from convlet.errors import ConvletError
from convlet.graph import Array
from convlet.system.packages import install_command

_CHILD = Path(__file__).with_name("hdf5_child.py")
_ENVIRONMENT = {
    "HDF5_PLUGIN_PRELOAD": "::",  # a file may ask for a filter, which is a library to load
    "OPENBLAS_NUM_THREADS": "1",  # each thread's buffer would count against the limit
}


def read(path: Path, member: str | None = None) -> tuple[dict[str, str], dict[str, Array]]:
    """`member` names the HDF5 file within a ZIP archive. Raises ValueError if it is damaged."""
    if not find_spec("h5py"):
        raise ConvletError(f"reading it needs h5py. Run: {install_command('h5py')}")
    attributes: dict[str, str] = {}
    arrays: dict[str, Array] = {}
    with subprocess.Popen(
        [sys.executable, "-P", _CHILD, path, *filter(None, [member])],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env=os.environ | _ENVIRONMENT | {"PYTHONPATH": os.pathsep.join(sys.path)},
    ) as child:
        assert child.stdout
        for line in child.stdout:
            match json.loads(line):
                case {"attributes": found}:
                    attributes = found
                case {"name": name, "shape": shape}:
                    content = child.stdout.read(4 * math.prod(shape))
                    arrays[name] = np.frombuffer(content, np.float32).reshape(shape)
                case {"external": name}:
                    raise ConvletError(
                        f"{name!r:.100} is an external link to another file, which Convlet never "
                        "opens. Save the model again with model.save()"
                    )
    if child.returncode:
        raise ValueError(f"the HDF5 reader ended with status {child.returncode}")
    return attributes, arrays
