"""Where a run's instructions and modelled cycles go: by function, and the hottest blocks."""

import bisect
import itertools
from collections import Counter
from collections.abc import Iterator

from benchmarks.armcount.machine import LIBRARY, call
from benchmarks.armcount.pricing import BasicBlock, Prices

ELSEWHERE = "(outside libconvlet.so)"
SMALLEST_SHARE = 0.002  # of the cycles, for a function to be listed


class Symbols:
    def __init__(self, library_address: int) -> None:
        self._base = library_address
        table = call("llvm-nm-19", "--numeric-sort", "--print-size", "--defined-only", LIBRARY)
        self._functions = [
            (int(start, 16), int(size, 16), name)
            for start, size, kind, name in map(str.split, table.splitlines())
            if kind in "tT" and int(size, 16)
        ]

    def function(self, address: int) -> str:
        offset = address - self._base
        index = bisect.bisect_right(self._functions, offset, key=lambda function: function[0])
        start, size, name = self._functions[index - 1]
        return name if self._base and start <= offset < start + size else ELSEWHERE

    def place(self, address: int) -> str:
        """The function's name, and the address as a disassembly of the library shows it."""
        name = self.function(address)
        return f"{name} at {address - (0 if name == ELSEWHERE else self._base):#x}"


def describe(blocks: list[BasicBlock], prices: Prices, library_address: int, shown: int) -> str:
    symbols = Symbols(library_address)
    hottest = sorted(blocks, key=prices.cycles_of, reverse=True)[:shown]
    listings = (_listing(block, prices, symbols) for block in hottest)
    return "\n".join(itertools.chain(_by_function(blocks, prices, symbols), *listings))


def _by_function(blocks: list[BasicBlock], prices: Prices, symbols: Symbols) -> Iterator[str]:
    instructions, cycles = Counter[str](), Counter[str]()
    for block in blocks:
        name = symbols.function(block.address)
        instructions[name] += block.instructions
        cycles[name] += round(prices.cycles_of(block))
    yield "M cycles  share  M instr.  function"
    for name, spent in cycles.most_common():
        if (share := spent / prices.cycles) >= SMALLEST_SHARE:
            yield f"{spent / 1e6:8.3f} {share:6.1%} {instructions[name] / 1e6:9.3f}  {name}"


def _listing(block: BasicBlock, prices: Prices, symbols: Symbols) -> Iterator[str]:
    cycles = prices.cycles_of(block)
    yield (
        f"\n{cycles / prices.cycles:.1%}: {symbols.place(block.address)}, {block.times} times "
        f"{len(block.code) // 4} instructions in {cycles / block.times:.1f} cycles"
    )
    for line in prices.listings.get(block.code, ()):
        yield "    " + " ".join(line.split("//")[0].split())
