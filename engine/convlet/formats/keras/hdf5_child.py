"""A program that copies an HDF5 file's attributes and weights to its standard output.

    python hdf5_child.py FILE [MEMBER OF THAT ZIP ARCHIVE]

One wrong byte can send the HDF5 library into an endless loop, so it runs in a process of its own,
with limits on time and memory. Each record is a line of JSON, and an array's bytes follow its line.
"""

import io
import json
import os
import resource
import sys
import zipfile
from typing import Any

import h5py
import numpy as np

ATTRIBUTES = ("model_config", "training_config", "keras_version", "backend")


def main(path: str, member: str | None = None) -> None:
    size = os.path.getsize(path)
    room = 4 * size + (32 << 20)  # for weights that were compressed
    _limit(resource.RLIMIT_DATA, (512 << 20) + 2 * room)
    _limit(resource.RLIMIT_CPU, 3 + int(2 * sum(os.times()[:2])) + (size >> 21))
    _limit(resource.RLIMIT_CORE, 0)
    source = io.BytesIO(zipfile.ZipFile(path).read(member)) if member else open(path, "rb")  # noqa: SIM115
    with source, h5py.File(source, "r") as file:
        _send(attributes={key: _text(file.attrs[key]) for key in ATTRIBUTES if key in file.attrs})
        links: dict[str, Any] = {}
        file.visititems_links(links.__setitem__)
        for name, link in links.items():
            item = file[name] if isinstance(link, h5py.HardLink) else None
            is_array = isinstance(item, h5py.Dataset)
            if isinstance(link, h5py.ExternalLink) or (is_array and _is_external(item)):
                return _send(external=name)
            if item and is_array and item.dtype.kind == "f" and not name.startswith("optimizer"):
                if (room := room - item.nbytes) < 0:
                    raise MemoryError
                array = np.asarray(item[()], np.float32, order="C")
                _send(name=name, shape=array.shape)
                sys.stdout.buffer.write(array.data)


def _is_external(dataset: Any) -> bool:
    return bool(dataset.is_virtual or dataset.external)


def _limit(kind: int, most: int) -> None:
    already = resource.getrlimit(kind)[0]
    most = most if already == resource.RLIM_INFINITY else min(most, already)
    resource.setrlimit(kind, (most, most))


def _text(value: str | bytes) -> str:
    return value.decode() if isinstance(value, bytes) else str(value)


def _send(**record: Any) -> None:
    sys.stdout.buffer.write(json.dumps(record).encode() + b"\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
