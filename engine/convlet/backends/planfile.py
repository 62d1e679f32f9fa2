"""A compiled model's file: arrays, a JSON description, and a trailer that finds and checks them.

A plan may be written after another, into the same file. The last one's trailer checks them all.
"""

import copy
import json
import mmap
import os
import struct
import tempfile
import time
import weakref
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, Self

import numpy as np
import xxhash

from convlet.backends.interface import Layer, Seal, TensorInfo
from convlet.errors import DamagedPlan
from convlet.graph import Array
from convlet.system import cache
from convlet.system.build import LIBRARY_HASH

ALIGNMENT = 64
_MAGIC = b"convplan"
_TRAILER = struct.Struct("<q8sQ")  # where the description starts, magic, hash of all before it


@dataclass(frozen=True)
class Description:
    isa: str
    input: TensorInfo
    outputs: tuple[TensorInfo, ...]
    layers: tuple[Layer, ...]
    arena_bytes: int
    program: dict[str, Any]  # data that only the back end reads
    extra: dict[str, Any]  # data that the compiler's caller stores with the plan


def unnamed_file() -> BinaryIO:
    """A temporary file. It is in memory, unless this Python was built without `memfd_create`."""
    if hasattr(os, "memfd_create"):
        return open(os.memfd_create("convlet-plan"), "w+b")
    return tempfile.TemporaryFile()


class PlanWriter:
    """Streams arrays out as they are packed, so that they are never all in memory."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, self._hash = file, xxhash.xxh3_64()
        file.seek(0)
        while earlier := file.read(1 << 20):
            self._hash.update(earlier)
        self.size = file.tell()

    def add(self, array: Array) -> int:
        """Writes an array at the next aligned offset, and returns that offset."""
        self._write(bytes(-self.size % ALIGNMENT))
        offset = self.size
        self.append(array)
        return offset

    def append(self, array: Array) -> None:
        """Writes an array directly after the previous one, without alignment."""
        self._write(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)

    def finish(self, description: Description) -> None:
        description_at = self.size
        fields = vars(description) | {"library": LIBRARY_HASH}
        self._write(json.dumps(fields, default=vars).encode())  # `asdict` would copy everything
        self._write(_TRAILER.pack(description_at, _MAGIC, 0)[:-8])
        self._file.write(self._hash.intdigest().to_bytes(8, "little"))
        self._file.flush()

    def _write(self, data: bytes | memoryview) -> None:
        self._file.write(data)
        self._hash.update(data)
        self.size += len(data)


class CheckedFile:
    """A plan's file with a verified checksum, mapped read-only so that processes share its pages.

    It owns its descriptor, whose shared lock keeps `cache.prune` away for as long as it lives.
    """

    def __init__(self, file: Path | int, seal: Seal | None) -> None:
        self.descriptor = os.dup(file) if isinstance(file, int) else os.open(file, os.O_RDONLY)
        weakref.finalize(self, os.close, self.descriptor)
        cache.lock(self.descriptor)
        stamp = _stamp(self.descriptor)
        flags = mmap.MAP_SHARED | mmap.MAP_POPULATE
        self.memory = memory = mmap.mmap(self.descriptor, 0, flags, mmap.PROT_READ)
        self.description_at, magic, checksum = _TRAILER.unpack(memory[-_TRAILER.size :])
        self.seal = Seal(f"{checksum:016x}", stamp)
        if magic != _MAGIC or (seal and seal.checksum != self.seal.checksum):
            raise DamagedPlan("The compiled plan is damaged.")
        unchanged = stamp is not None and seal == self.seal
        if not unchanged and xxhash.xxh3_64_intdigest(memoryview(memory)[:-8]) != checksum:
            raise DamagedPlan("The compiled plan is damaged.")
        self.fields: dict[str, Any] = json.loads(memory[self.description_at : -_TRAILER.size])
        if self.fields.get("library") != LIBRARY_HASH:
            raise DamagedPlan("The plan was compiled for another build of Convlet's library.")

    def earlier(self, end: int) -> Self:
        """An earlier plan in the same file, which ends at offset `end`. It shares the mapping."""
        other, trailer = copy.copy(self), end - _TRAILER.size
        other.description_at = _TRAILER.unpack(self.memory[trailer:end])[0]
        other.fields = json.loads(self.memory[other.description_at : trailer])
        return other


def _stamp(descriptor: int) -> str | None:
    stat = os.fstat(descriptor)
    if abs(time.time() - stat.st_mtime) <= cache.CLOCK_TICK_SECONDS:
        return None
    return f"{stat.st_dev} {stat.st_ino} {stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns}"


class PlanFile:
    """The part of an open plan that is the same for every back end."""

    def __init__(self, file: CheckedFile) -> None:
        self.file, fields = file, file.fields
        self.memory, self.descriptor = file.memory, file.descriptor
        self.isa: str = fields["isa"]
        self.input = TensorInfo.from_dict(fields["input"])
        self.outputs = tuple(map(TensorInfo.from_dict, fields["outputs"]))
        self.layers = tuple(map(Layer.from_dict, fields["layers"]))
        self.arena_bytes: int = fields["arena_bytes"]
        self.weight_bytes: int = file.description_at
        self.program: dict[str, Any] = fields["program"]
        self.extra: dict[str, Any] = fields["extra"]

    @classmethod
    def open(cls, file: Path | int, seal: Seal | None = None) -> Self:
        """Hashes the file, unless `seal` shows that it has not changed since that was last done.

        A descriptor is duplicated, so the caller must still close its own.
        """
        try:
            return cls(CheckedFile(file, seal))
        except (OSError, ValueError, struct.error) as error:
            raise DamagedPlan(f"The compiled plan cannot be read: {error}") from None
