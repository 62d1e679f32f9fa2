"""A compiled model's file: arrays, a JSON description, and a trailer that finds and checks them."""

import json
import mmap
import os
import struct
import tempfile
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, BinaryIO, Self

import numpy as np
import xxhash

from convlet.backends.interface import Layer, TensorInfo
from convlet.errors import ConvletError
from convlet.graph import Array

ALIGNMENT = 64
_MAGIC = b"convplan"
_TRAILER = struct.Struct("<q8sQ")  # where the description starts, magic, hash of all before it


class DamagedPlan(ConvletError):
    """The file is missing, or not a whole plan for this machine. Compiling again mends it."""


@dataclass(frozen=True)
class Description:
    isa: str
    input: TensorInfo
    outputs: tuple[TensorInfo, ...]
    layers: tuple[Layer, ...]
    arena_bytes: int
    program: dict[str, Any]  # the back end's own
    extra: dict[str, Any]  # the caller's own


def unnamed_file() -> BinaryIO:
    """In memory, unless this Python was built without `memfd_create`."""
    if hasattr(os, "memfd_create"):
        return open(os.memfd_create("convlet-plan"), "w+b")
    return tempfile.TemporaryFile()


class PlanWriter:
    """Streams arrays out as they are packed, so that they are never all in memory."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, self._hash, self.size = file, xxhash.xxh3_64(), 0

    def add(self, array: Array) -> int:
        """Gives the array's offset."""
        self._write(bytes(-self.size % ALIGNMENT))
        offset = self.size
        self.append(array)
        return offset

    def append(self, array: Array) -> None:
        """Continues the array before, without a gap."""
        self._write(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)

    def finish(self, description: Description) -> None:
        description_at = self.size
        self._write(json.dumps(asdict(description)).encode())
        self._write(_TRAILER.pack(description_at, _MAGIC, 0)[:-8])
        self._file.write(self._hash.intdigest().to_bytes(8, "little"))
        self._file.flush()

    def _write(self, data: bytes | memoryview) -> None:
        self._file.write(data)
        self._hash.update(data)
        self.size += len(data)


class PlanFile:
    """Mapped read-only, so that processes share its pages."""

    def __init__(self, memory: mmap.mmap) -> None:
        description_at, magic, digest = _TRAILER.unpack(memory[-_TRAILER.size :])
        if magic != _MAGIC or xxhash.xxh3_64_intdigest(memoryview(memory)[:-8]) != digest:
            raise DamagedPlan("The compiled plan is damaged.")
        fields = json.loads(memory[description_at : -_TRAILER.size])
        self.memory = memory
        self.isa: str = fields["isa"]
        self.input = TensorInfo.from_dict(fields["input"])
        self.outputs = tuple(map(TensorInfo.from_dict, fields["outputs"]))
        self.layers = tuple(Layer(**{**f, "shape": tuple(f["shape"])}) for f in fields["layers"])
        self.arena_bytes: int = fields["arena_bytes"]
        self.weight_bytes: int = description_at
        self.program: dict[str, Any] = fields["program"]
        self.extra: dict[str, Any] = fields["extra"]

    @classmethod
    def open(cls, file: Path | int) -> Self:
        """A descriptor stays the caller's to close."""
        try:
            with open(os.dup(file) if isinstance(file, int) else file, "rb") as stream:
                flags = mmap.MAP_SHARED | mmap.MAP_POPULATE
                return cls(mmap.mmap(stream.fileno(), 0, flags, mmap.PROT_READ))
        except (OSError, ValueError, struct.error) as error:
            raise DamagedPlan(f"The compiled plan cannot be read: {error}") from None
