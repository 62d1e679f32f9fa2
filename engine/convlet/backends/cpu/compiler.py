"""Compiles a Graph to a Plan: fuses nodes into units, picks their schedules, and lowers them."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, BinaryIO, TypeAlias

import numpy as np

from convlet.backends.cpu import target as targets
from convlet.backends.cpu.assembler import Assembler
from convlet.backends.cpu.float16 import with_float16_tensors
from convlet.backends.cpu.fusion import Block, Chain, MultiplyAdd, Product, Scheduled, fuse
from convlet.backends.cpu.lowering.block import lower_block
from convlet.backends.cpu.lowering.chain import lower_chain
from convlet.backends.cpu.lowering.elementwise import lower_arithmetic, lower_concat
from convlet.backends.cpu.lowering.gemm import lower_gemm
from convlet.backends.cpu.lowering.product import lower_product
from convlet.backends.cpu.lowering.rowwise import lower_gather, lower_normalization, lower_reduce
from convlet.backends.cpu.lowering.spectral import lower_spectral
from convlet.backends.cpu.number_formats import F16
from convlet.backends.cpu.plan import Plan
from convlet.backends.cpu.scheduling import chains, sizing
from convlet.backends.cpu.scheduling.budget import WeightBudget
from convlet.backends.cpu.scheduling.schedules import (
    BlockSchedule,
    ChainSchedule,
    GemmSchedule,
    ProductSchedule,
    Schedule,
    SpectralSchedule,
)
from convlet.backends.cpu.scheduling.sharing import shares_weights
from convlet.backends.planfile import unnamed_file
from convlet.graph import Graph, Node, Tensor
from convlet.graph import operators as ops
from convlet.system.native import lib

# Picks one of a unit's schedules, given the unit's signature and the schedules, cheapest first.
Chooser: TypeAlias = Callable[[str, list[Schedule]], Schedule]
# Is called with each unit's signature, its chosen schedule, and the indices of its layers.
Observer: TypeAlias = Callable[[str, Schedule, range], None]


@np.errstate(all="ignore")  # absurd weights give absurd answers, and no warnings on top
def compile_plan(
    graph: Graph,
    file: BinaryIO,
    extra: dict[str, Any] | None = None,
    choose: Chooser | None = None,
    max_growth: int | None = None,
    emitted: Observer | None = None,
    precision: str = "exact",
) -> None:
    """Writes the plan of an optimised graph. `extra` is JSON that travels with it."""
    exact = targets.current()
    target = replace(exact, precision=precision)
    if precision == "fast" and F16 in target.formats:
        graph = with_float16_tensors(graph, target)
    asm, budget = Assembler(graph, target, file), WeightBudget(target, max_growth)
    choose = choose or _tuned_choice(targets.read_tuning())
    for unit in chains.with_chains(fuse(graph, asm.placement), graph, asm.placement, target):
        if isinstance(unit, Scheduled):
            signature = f"{precision} {_signature(unit)}"
            options = budget.allowed_exact(_schedules(unit, exact))
            if precision == "fast":
                allowed = budget.allowed_fast(_schedules(unit, target), options[0])
                chosen = choose(signature, allowed)
                budget.spend(chosen, options[0])
            else:
                chosen = choose(signature, options)
                budget.spend(chosen, chosen)
            first, first_step = len(asm.layers), asm.step_count
            _lower_schedule(asm, chosen)
            if shares_weights(chosen, target):
                asm.share_weights(first_step, chosen.weight_bytes)
            if emitted:
                emitted(signature, chosen, range(first, len(asm.layers)))
        elif isinstance(unit, MultiplyAdd):
            lower_arithmetic(asm, unit.node, unit.operands)
        else:
            _lower(asm, unit)
    outputs = [asm.view(_in_arena(asm, port.name, port.tensor)) for port in graph.outputs]
    asm.finish(graph, outputs, extra or {})


def compile_in_memory(
    graph: Graph,
    choose: Chooser | None = None,
    max_growth: int | None = None,
    emitted: Observer | None = None,
    precision: str = "exact",
) -> Plan:
    with unnamed_file() as file:
        compile_plan(graph, file, None, choose, max_growth, emitted, precision)
        return Plan.open(file.fileno())


def _schedules(unit: Scheduled, target: targets.Target) -> list[Schedule]:
    if isinstance(unit, Chain):
        return chains.schedules(unit, target)
    return sizing.schedules(unit, target)


def _tuned_choice(winners: dict[str, str]) -> Chooser:
    def choose(signature: str, schedules: list[Schedule]) -> Schedule:
        return next((s for s in schedules if s.key == winners.get(signature)), schedules[0])

    return choose


def _signature(unit: Scheduled | None) -> str:
    """The key of a unit's tuning result. Units that take equally long share it, in any model."""
    if unit is None:
        return ""
    if isinstance(unit, Chain):
        return f"[{'|'.join(map(_signature, unit.members))} {len(unit.local)}]"
    x, y = unit.node.inputs[0], unit.node.output
    if isinstance(unit, Product):
        return f"{unit.node.kind} {x.shape} {unit.node.inputs[1].shape} {y.shape} {unit.matrices}"
    window = unit.window if isinstance(unit, Block) else unit.op.window
    text = f"{unit.node.kind} {x.dtype} {x.shape} {y.shape} {tuple(vars(window).values())}"
    if isinstance(unit, Block):
        return f"[{_signature(unit.expand)}|{text}|{_signature(unit.project)}]"
    return f"{text} {unit.op.groups}"


def _lower_schedule(asm: Assembler, schedule: Schedule) -> None:
    match schedule:
        case GemmSchedule():
            lower_gemm(asm, schedule)
        case BlockSchedule():
            lower_block(asm, schedule)
        case SpectralSchedule():
            lower_spectral(asm, schedule)
        case ProductSchedule():
            lower_product(asm, schedule)
        case ChainSchedule() if schedule.strip:
            lower_chain(asm, schedule)
        case ChainSchedule():
            for member in schedule.members:
                _lower_schedule(asm, member)


def _lower(asm: Assembler, node: Node) -> None:
    match op := node.op:
        case ops.Unary() | ops.Binary() | ops.Convert():
            lower_arithmetic(asm, node, node.inputs)
        case ops.Concat(axis):
            lower_concat(asm, node, axis)
        case ops.Transpose() | ops.Take() | ops.Pad():
            lower_gather(asm, node, op)
        case ops.Reduce():
            lower_reduce(asm, node, op)
        case ops.Softmax() | ops.LayerNorm() | ops.LocalResponseNorm():
            lower_normalization(asm, node, op)
        case _:
            raise AssertionError(f"{node.kind} has no step of its own")


def _in_arena(asm: Assembler, name: str, tensor: Tensor) -> Tensor:
    """An output that is the input or a constant needs a copy."""
    if asm.view(tensor).buffer.space == lib.CONVLET_ARENA:
        return tensor
    copy = replace(tensor, data=None)
    asm.placement.keep_dense(copy)
    _lower(asm, Node(name, ops.Convert(), (tensor,), copy))
    return copy
