"""What the compiler knows about this CPU."""

import functools
import json
import math
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import xxhash

from convlet.backends.cpu.number_formats import F32, NumberFormat, formats_of
from convlet.system import cache, native
from convlet.system.build import engine_stamp
from convlet.system.memory import usable_memory

# The most images that run together. Four save three quarters of the reading of weights, and more
# would evict each other from the cache.
GROUP = 4

# The bytes that one of four busy cores gets from memory in a modelled cycle. A Raspberry Pi 5's
# gets 1.35 GB/s at 2.4 GHz. A Pi 4's gets 0.8 GB/s, and a modelled cycle takes two of its own at
# 1.8 GHz. That gives 0.9 bytes, but the figure here is higher: the Pi 4's arithmetic is slow, so
# trading more of it for memory traffic would cost a lone thread too much.
_BOARD_BYTES_PER_CYCLE = {"neondot": 0.56, "neon": 1.1}
_MAX_BOARD_L3 = 1 << 20  # for each core. With more, tensors and most weights stay on the chip


@dataclass(frozen=True)
class Costs:
    """The cost model's constants, in cycles of a core that issues two vector multiply-adds and
    two loads in each."""

    # Bytes that arrive in a cycle. A whole model's run pushes its weights out of the caches.
    memory_bytes: float = 5
    shared_cache_bytes: float = 14
    l2_bytes: float = 48
    # On a board the cores share so little bandwidth that arithmetic cannot hide the wait. There
    # `traffic` counts the bytes that miss a core's share of the cache, and each takes this long.
    missed_byte: float = 0
    unhidden: float = 0.25  # the share of reading or computing that does not overlap with the other

    sum_latency: float = 4
    words_per_row_load: int = 1  # more where a multiply can pick a lane
    load_drag: float = 0.1  # added for each cycle of loads, even where they are not the bottleneck
    word: float = 0.2  # the overhead of the GEMM's loop for each word, tile and panel
    tile: float = 10
    panel: float = 30
    rows_beyond_l1: float = 1.02  # a factor, for a task whose input rows outgrow the L1 cache

    staged_element: float = 1 / 8
    staged_pixel: float = 6
    patch_word: float = 1 / 4
    patch_row: float = 25

    # Scaled 16-bit integers: measuring and converting inputs, and undoing the scales.
    scaled_vector: float = 2.5
    scaled_row: float = 5
    unscaled_vector: float = 1

    packed_vector: float = 2  # packing one vector of a computed matrix

    ring_copy: float = 1.5  # copying one vector into a block's ring
    depthwise_row: float = 20
    chunk: float = 80

    # Transforming one vector of channels, forward or back. Winograd's are keyed by the cell's size.
    winograd_cell: Mapping[int, float] = field(default_factory=lambda: {4: 45, 6: 130, 8: 290})
    winograd_weights: Mapping[int, float] = field(default_factory=lambda: {4: 20, 6: 66})
    fft_pixel: float = 14


@dataclass(frozen=True)
class Target:
    isa: str
    formats: Mapping[int, NumberFormat]
    costs: Costs
    l1: int  # bytes of data cache
    l2: int
    l3: int
    memory: int
    precision: str = "exact"

    @property
    def cache(self) -> int:
        """The bytes that a core can keep from memory while the others are busy."""
        return self.l2 + self.l3

    @property
    def is_board(self) -> bool:
        """Whether this is an ARM CPU with little cache and slow memory, as in a Raspberry Pi."""
        return self.costs.missed_byte > 0

    @property
    def lanes(self) -> int:
        """Floats in a vector."""
        return self.formats[F32].lanes

    @property
    def vector_bytes(self) -> int:
        return 4 * self.lanes


def current() -> Target:
    return _target(native.isa_index())


def fingerprint() -> str:
    """A hash that changes whenever the same model would compile to another plan."""
    return xxhash.xxh3_64_hexdigest(f"{current()} {engine_stamp()} {read_tuning()}".encode())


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
    memory = 1 << (usable_memory() - 1).bit_length()  # a power of two, so it is stable
    return describe(native.ISAS[index], formats_of(index), cache_sizes(), memory)


def describe(
    isa: str, formats: Mapping[int, NumberFormat], caches: Mapping[int, int], memory: int
) -> Target:
    """`caches` is from `cache_sizes`. Unknown sizes get defaults, with an L3 only for neondot."""
    l1, l2 = caches.get(1, 32 << 10), caches.get(2, 256 << 10)
    l3 = caches.get(3, 512 << 10 if isa == "neondot" else 0)
    return Target(isa, formats, _costs(isa, l3), l1, l2, l3, memory)


def _costs(isa: str, l3: int) -> Costs:
    if isa in _BOARD_BYTES_PER_CYCLE and l3 <= _MAX_BOARD_L3:
        return Costs(
            memory_bytes=math.inf, missed_byte=1 / _BOARD_BYTES_PER_CYCLE[isa], words_per_row_load=4
        )
    if isa.startswith("neon"):
        return Costs(words_per_row_load=4)
    if isa == "avx2":
        # Fitted on a Zen 3. Without VNNI each int16 multiply needs an addition of its own, so int16
        # peaks at 1.5 times the rate of f32, and shallow layers are faster in f32.
        return Costs(scaled_vector=5, scaled_row=10, unscaled_vector=4)
    return Costs()


def cache_sizes(cpus: Path = Path("/sys/devices/system/cpu")) -> dict[int, int]:
    """One core's share of each cache level, in bytes. Many boards do not report their caches.

    Where cores differ, as an RK3588's do, this describes the strongest, which does most work.
    """
    capacities = {cpus / "cpu0": 0}
    for file in sorted(cpus.glob("cpu*/cpu_capacity")):
        with suppress(OSError, ValueError):
            capacities[file.parent] = int(file.read_text())
    sizes = {}
    for index in max(capacities, key=capacities.__getitem__).glob("cache/index*"):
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
