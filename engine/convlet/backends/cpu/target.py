"""What the compiler knows about this CPU."""

import functools
import json
import os
import re
from dataclasses import dataclass
from pathlib import Path

import xxhash

from convlet.system import cache, native

F32, I16, I8 = native.lib.CONVLET_F32, native.lib.CONVLET_I16, native.lib.CONVLET_I8

# Without a 16-bit dot product, one multiply-add of a word takes two issue slots. AVX2's second
# instruction, an addition, has ports of its own.
_SLOW_I16 = ("portable", "avx512", "neon", "neondot", "neoni8mm")


@dataclass(frozen=True)
class Target:
    isa: str
    lanes: int
    tile_rows: tuple[int, ...]  # by width in vectors, from one
    i16_planar: bool
    i8_group: int
    i8_signed: bool
    l1: int  # bytes of data cache
    l2: int
    memory: int

    @property
    def arm(self) -> bool:
        return self.isa.startswith("neon")

    @property
    def integer_format(self) -> int:
        return int(I8 if self.i8_group else I16)

    @property
    def vector_bytes(self) -> int:
        return 4 * self.lanes

    def vectors(self, channels: int) -> int:
        return -(-channels // self.lanes)

    def words_per_cycle(self, format: int) -> int:
        """Vector multiply-adds on four bytes of each row."""
        if format == I8 and self.i8_group == 8:
            return 4
        return 1 if format == I16 and self.isa in _SLOW_I16 else 2


def current() -> Target:
    return _target(native.isa_index())


def fingerprint() -> str:
    """Differs whenever the same model would compile to another plan."""
    return xxhash.xxh3_64_hexdigest(f"{current()} {_engine_stamp()} {read_tuning()}".encode())


def tuning_file() -> Path:
    return cache.directory() / f"tuning-{xxhash.xxh3_64_hexdigest(str(current()).encode())}.json"


def read_tuning() -> dict[str, str]:
    """The schedule that `tune` found fastest for each kind of layer. A damaged file is empty."""
    try:
        return {str(k): str(v) for k, v in json.loads(tuning_file().read_bytes()).items()}
    except (OSError, ValueError, AttributeError):
        return {}


@functools.cache
def _target(index: int) -> Target:
    info, sizes = native.lib.convlet_isa(index), _cache_sizes()
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return Target(
        native.ISAS[index],
        info.lanes,
        tuple(info.tile_rows),
        bool(info.i16_planar),
        info.i8_group,
        bool(info.i8_signed),
        l1=sizes.get(1, 32 << 10),
        l2=sizes.get(2, 256 << 10),
        memory=1 << memory.bit_length(),  # as sold, and steady across kernel updates
    )


def _cache_sizes() -> dict[int, int]:
    """One core's share of each level. Many boards do not tell."""
    sizes = {}
    for index in Path("/sys/devices/system/cpu/cpu0/cache").glob("index*"):
        try:
            kind, level, size, sharers = (
                (index / name).read_text().strip()
                for name in ("type", "level", "size", "shared_cpu_map")
            )
            cores = int(sharers.replace(",", ""), 16).bit_count()
            if kind != "Instruction" and (found := re.fullmatch(r"([1-9]\d*)K", size)):
                sizes[int(level)] = (int(found[1]) << 10) // (cores if cores > 2 else 1)
        except (OSError, ValueError):
            continue
    return sizes


@functools.cache
def _engine_stamp() -> str:
    """Any new build or edit of the engine changes this, with or without a new version number."""
    root = Path(__file__).parents[2]
    files = [*sorted(root.rglob("*.py")), *sorted(root.rglob("*.wgsl")), Path(native.LIBRARY)]
    return str([(stat.st_size, stat.st_mtime_ns) for stat in map(os.stat, files)])
