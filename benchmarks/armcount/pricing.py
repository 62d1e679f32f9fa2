"""Turns the execution counts of basic blocks into modelled cycles, with llvm-mca.

The package's docstring describes the model. `prediction` adds the time that memory takes.
"""

import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from benchmarks.armcount.machine import call

HOT_SHARE = 0.995  # of the instructions; the rest are priced at the hot ones' mean
ISSUE_WIDTH = 4


@dataclass(frozen=True)
class BasicBlock:
    """Straight-line code, and how often it ran."""

    times: int
    address: int
    code: bytes

    @property
    def instructions(self) -> int:
        return self.times * len(self.code) // 4


def read_blocks(file: Path) -> list[BasicBlock]:
    """Reads the output of blocks.c. Where qemu translated a block twice, its counts are added."""
    counts = Counter[tuple[int, bytes]]()
    for times, address, code in map(str.split, file.read_text().splitlines()):
        counts[int(address, 16), bytes.fromhex(code)] += int(times)
    return [BasicBlock(times, address, code) for (address, code), times in counts.items()]


class Prices:
    """The cost of each block of one run."""

    def __init__(self, blocks: list[BasicBlock]) -> None:
        weights = Counter[bytes]()
        for block in blocks:
            weights[block.code] += block.instructions
        self.instructions = weights.total()
        hot, covered = [], 0
        for code, weight in weights.most_common():
            if covered <= HOT_SHARE * self.instructions:
                hot.append(code)
                covered += weight
        self.listings = dict(zip(hot, _disassemble(hot), strict=True))
        bounds = _port_bounds(list(self.listings.values()))
        self._per_instruction = {
            code: max(bound / (len(code) // 4), 1 / ISSUE_WIDTH)
            for code, bound in zip(hot, bounds, strict=True)
        }
        self._mean = sum(self._per_instruction[code] * weights[code] for code in hot) / covered
        self.cycles = self._mean * self.instructions

        mix = Counter[str]()
        for code, listing in self.listings.items():
            for line in listing:
                mix[line.split()[0]] += weights[code] // len(listing)
        self.mix = {name: round(times / covered, 2) for name, times in mix.most_common(6)}

    def cycles_of(self, block: BasicBlock) -> float:
        return block.instructions * self._per_instruction.get(block.code, self._mean)


def _disassemble(codes: list[bytes]) -> list[list[str]]:
    text = "\n".join(" ".join(map(hex, code)) for code in codes)
    listing = call("llvm-mc-19", "--disassemble", "-triple=aarch64", "-mattr=+all", text=text)
    lines = (line for line in listing.splitlines() if not line.strip().startswith("."))
    return [[next(lines) for _ in range(len(code) // 4)] for code in codes]


def _port_bounds(listings: list[list[str]]) -> list[float]:
    regions = ("\n".join(["# LLVM-MCA-BEGIN", *lines, "# LLVM-MCA-END"]) for lines in listings)
    model = ("-mtriple=aarch64", "-mcpu=neoverse-n1", "-skip-unsupported-instructions=any")
    views = ("-iterations=1", "-all-views=false", "-summary-view")
    report = call("llvm-mca-19", *model, *views, text="\n".join(regions))
    return [float(bound) for bound in re.findall(r"Block RThroughput: (\S+)", report)]
