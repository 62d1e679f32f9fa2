"""Finds chains: consecutive layers that gain from going through the image in strips together.

Examples are a fire module's expansions with the next squeeze, a bottleneck's last layers with the
first of the next, and a convolution with its pooling. A chain saves writing and reading the tensors
between its layers, but computes twice the rows that two pooling windows share. That pays only on a
board: elsewhere those tensors stay in the cache anyway.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from convlet.backends.cpu.fusion import Block, Chain, Convolution, Unit
from convlet.backends.cpu.memory import Buffer, Placement
from convlet.backends.cpu.number_formats import SCALED_I16
from convlet.backends.cpu.scheduling import cost, sizing, traffic
from convlet.backends.cpu.scheduling.schedules import (
    BlockSchedule,
    ChainSchedule,
    ConvSchedule,
    GemmSchedule,
    Schedule,
    ceil_div,
)
from convlet.backends.cpu.scheduling.small_cache import CORES
from convlet.backends.cpu.target import Target
from convlet.graph import Graph, Node, Tensor
from convlet.graph import operators as ops
from convlet.graph.arithmetic import pixel_factors
from convlet.system.native import lib

_STRIP_ROWS = (1, 2, 3, 4, 5, 8, 12)
_POOLED_VECTORS = 4  # in a chunk: a cache line, on NEON


class _Grouping(NamedTuple):
    saved: float  # cycles
    units: tuple[Unit, ...]


def with_chains(
    units: list[Unit], graph: Graph, placement: Placement, target: Target
) -> list[Unit]:
    """Replaces runs of units with the set of chains that saves the most cycles."""
    if not target.is_board:
        return units
    finder = _ChainFinder(graph, placement, target)
    units = [unit for unit in units if not finder.is_free_concat(unit)]
    # From the last unit to the first: the best grouping of each and all that follow it.
    best = {len(units): _Grouping(0, ())}
    for first in reversed(range(len(units))):
        rest = best[first + 1]
        groupings = [_Grouping(rest.saved, (units[first], *rest.units))]
        for count, chain in finder.chains(units[first : first + lib.CONVLET_MAX_PHASES]):
            saved, rest = finder.saving(chain, units[first : first + count]), best[first + count]
            groupings.append(_Grouping(saved + rest.saved, (chain, *rest.units)))
        best[first] = max(groupings, key=lambda grouping: grouping.saved)
        best.pop(first + lib.CONVLET_MAX_PHASES, None)
    return list(best[0].units)


def schedules(chain: Chain, target: Target) -> list[Schedule]:
    """A chain's schedules, cheapest first.

    One of them runs the members separately on untransformed weights, so it fits any weight budget.
    """
    apart = tuple(
        next(
            schedule
            for schedule in sizing.schedules(member, target, spectral=False)
            if isinstance(schedule, GemmSchedule | BlockSchedule)
        )
        for member in chain.members
    )
    found = [ChainSchedule(chain, apart, 0), *_in_strips(chain, target)]
    return sorted(found, key=lambda schedule: cost.cycles(schedule, target))


def _in_strips(chain: Chain, target: Target) -> Iterator[ChainSchedule]:
    """The schedules in strips that fit the cache and give every core a task."""
    for strip in _STRIP_ROWS:
        if ceil_div(chain.node.output.shape[1], strip) < CORES:
            return
        options = [
            _on_strip(member, max(map(len, chain.rows(index, strip))), target)
            for index, member in enumerate(chain.members)
        ]
        found = (ChainSchedule(chain, members, strip) for members in itertools.product(*options))
        if not (fitting := [s for s in found if traffic.strip_bytes(s) <= target.cache]):
            return
        yield from fitting


def _on_strip(
    member: Convolution | Block, rows: int, target: Target
) -> Sequence[ConvSchedule | BlockSchedule]:
    """For `rows` rows on one thread: the fastest GEMM, and the fastest of each Winograd size."""
    if isinstance(member, Block):
        lanes = target.vector_bytes // member.node.output.real.bytes
        return [BlockSchedule(member, lanes, rows, _POOLED_VECTORS, 1, None, None, False)]
    width = member.node.output.shape[2]
    gemms = [
        replace(form, task_pixels=rows * width, task_panels=form.panels)
        for form in sizing.gemm_forms(member, target)
        if form.format.code != SCALED_I16
    ]
    kinds: list[Sequence[ConvSchedule]] = [gemms]
    for form in sizing.spectral_forms(member, target):
        small = form.cell[0] <= rows and form.weight_bytes < target.cache
        if small and form.algorithm == "winograd" and form.format.code != SCALED_I16:
            cells = ceil_div(rows, form.cell[0]) * ceil_div(width, form.cell[1])
            widths = cost.panel_widths(cells, member.outputs, form.format)
            kinds.append([replace(form, vectors=vectors, task_cells=cells) for vectors in widths])
    return [min(kind, key=lambda s: cost.compute_cycles(s, target)) for kind in kinds]


class _ChainFinder:
    """Decides which units can form a chain, from the buffers that their tensors lie in."""

    def __init__(self, graph: Graph, placement: Placement, target: Target) -> None:
        self._placement, self._target = placement, target
        self._alone: dict[Node, float] = {}
        # Who reads or writes each buffer, through whichever tensor. `None` is the graph's caller.
        self._users = defaultdict[Buffer, set[Node | None]](set)
        self._tensors = defaultdict[Buffer, set[Tensor]](set)
        for port in graph.outputs:
            self._users[self._buffer(port.tensor)].add(None)
        for node in graph.nodes:
            for tensor in (*node.inputs, node.output):
                self._tensors[self._buffer(tensor)].add(tensor)
                if not self.is_free_concat(node):
                    self._users[self._buffer(tensor)].add(node)

    def is_free_concat(self, unit: Unit) -> bool:
        """Whether it joins parts that are written in place, and so takes no step."""
        if not (isinstance(unit, Node) and isinstance(unit.op, ops.Concat)):
            return False
        widths = [part.shape[-1] * unit.output.element.bytes for part in unit.inputs]
        places = zip(unit.inputs, itertools.accumulate(widths, initial=0), strict=False)
        return all(self._placement.is_inside(part, unit.output, at) for part, at in places)

    def chains(self, units: list[Unit]) -> Iterator[tuple[int, Chain]]:
        """The chains that start with the first unit, each with its number of units."""
        members: list[Convolution | Block] = []
        for count, unit in enumerate(units, 1):
            if isinstance(unit, Block) and self._can_pool(members, unit):
                members.append(replace(unit, project=None))
                members += [unit.project] if unit.project else []
            elif isinstance(unit, Convolution) and self._can_follow(members, unit):
                members.append(unit)
            else:
                return
            inputs = map(self._buffer, members[-1].node.inputs)
            linked = not self._written(members[:-1]).isdisjoint(inputs)
            if linked and len(members) <= lib.CONVLET_MAX_PHASES:
                yield count, Chain(tuple(members), self._local(members))

    def saving(self, chain: Chain, units: list[Unit]) -> float:
        """The cycles that a chain saves over running each unit with its own best schedule."""
        convs = (member for member in chain.members if isinstance(member, Convolution))
        weights = sum(conv.depth * conv.outputs for conv in convs)
        if weights * chain.node.output.element.bytes > self._target.cache:
            return 0
        prices = (cost.cycles(s, self._target) for s in _in_strips(chain, self._target))
        if (cheapest := min(prices, default=None)) is None:
            return 0
        apart = (self._cycles_alone(u) for u in units if isinstance(u, Convolution | Block))
        return sum(apart) - cheapest

    def _cycles_alone(self, unit: Convolution | Block) -> float:
        if unit.node not in self._alone:
            cheapest = sizing.schedules(unit, self._target)[0]
            self._alone[unit.node] = cost.cycles(cheapest, self._target)
        return self._alone[unit.node]

    def _buffer(self, tensor: Tensor) -> Buffer:
        return self._placement.view(tensor).buffer

    def _written(self, members: Sequence[Convolution | Block]) -> set[Buffer]:
        return {self._buffer(member.node.output) for member in members}

    def _can_follow(self, members: Sequence[Convolution | Block], conv: Convolution) -> bool:
        """What it reads of the members' buffers must lie in the same strip as its own output."""
        size, written = conv.node.output.shape[:-1], self._written(members)
        last = members[-1].node.output.shape[:-1] if members else size
        if len(size) != 3 or size[0] != 1 or size != last:
            return False
        if conv.gate and self._buffer(conv.gate) in written:
            return False
        pointwise = conv.op.window == ops.Window() and conv.plain
        return pointwise or self._buffer(conv.source) not in written

    def _can_pool(self, members: Sequence[Convolution | Block], block: Block) -> bool:
        """Strips overlap before a pooling, so nothing else may need what is written there."""
        node = block.node
        plain = node.kind == "max_pool" and not (block.expand or block.sums)
        if not (members and plain) or any(isinstance(member, Block) for member in members):
            return False
        if node.inputs[0].shape[:-1] != members[-1].node.output.shape[:-1]:
            return False
        if block.project and not self._can_follow([*members, block], block.project):
            return False
        local = self._local([*members, block])
        private = all(m.node.output in local for m in members) and node.inputs[0] in local
        return private and pixel_factors(node) is None

    def _local(self, members: Sequence[Convolution | Block]) -> frozenset[Tensor]:
        nodes = {member.node for member in members}
        buffers = self._written(members)
        return frozenset().union(*(self._tensors[b] for b in buffers if self._users[b] <= nodes))
