"""Lowers a chain. It has no kernel: each member's ordinary step is listed once for every strip.

A task runs the steps of one strip. Tensors that nothing else reads exist only as one strip, in
scratch space.
"""

from dataclasses import replace
from typing import TypeAlias

from convlet.backends.cpu import steps
from convlet.backends.cpu.assembler import Assembler, Scratch, Step
from convlet.backends.cpu.lowering.block import block_arguments
from convlet.backends.cpu.lowering.gemm import conv_arguments
from convlet.backends.cpu.lowering.spectral import spectral_arguments, spectral_layer
from convlet.backends.cpu.memory import Buffer, View
from convlet.backends.cpu.scheduling.schedules import (
    BlockSchedule,
    ChainSchedule,
    ConvSchedule,
    GemmSchedule,
)

_Arguments: TypeAlias = steps.Conv | steps.Spectral | steps.Block


def lower_chain(asm: Assembler, schedule: ChainSchedule) -> None:
    chain, common = schedule.chain, Scratch()
    rows = [chain.rows(index, schedule.strip) for index in range(len(chain.members))]
    local: dict[Buffer, Buffer] = {}  # from an arena buffer to its strip in scratch space
    for member, strips in zip(chain.members, rows, strict=True):
        out, width = asm.view(member.node.output), member.node.output.shape[2]
        if member.node.output in chain.local and out.buffer not in local:
            size = max(map(len, strips)) * width * out.stride
            local[out.buffer] = common.view(size, 0, out.element).buffer

    by_member, largest = [], common
    for member, sized, strips in zip(chain.members, schedule.members, rows, strict=True):
        scratch, width = Scratch(common.size), member.node.output.shape[2]
        step, whole = _member_step(
            asm, sized, scratch, f"{sized}, in a chain of {schedule.strip} rows"
        )
        largest = max(largest, scratch, key=lambda each: each.size)
        by_member.append(
            [step._replace(arguments=_on_rows(whole, r, width, local)) for r in strips]
        )
    asm.chain(list(zip(*by_member, strict=True)), largest)


def _member_step(
    asm: Assembler, member: ConvSchedule | BlockSchedule, scratch: Scratch, text: str
) -> tuple[Step, _Arguments]:
    """A step with the tasks of one strip, and its arguments, which are still the whole image's."""
    if isinstance(member, BlockSchedule):
        block, layers = block_arguments(asm, member, scratch, text)
        return Step("block", member.chunks, layers, block, member.block.node.output.real), block
    conv, real = member.conv, member.format.real
    if isinstance(member, GemmSchedule):
        source, out = asm.view(conv.source), asm.view(conv.node.output)
        gemm = conv_arguments(asm, member, scratch, source, out)
        layer = asm.layer(conv.node, member.algorithm, text, format=member.format)
        return Step("conv", conv.op.groups, [layer], gemm, real), gemm
    spectral = spectral_arguments(asm, member, scratch)
    layer = spectral_layer(asm, member, text)
    return Step("spectral", member.panel_splits, [layer], spectral, real), spectral


def _on_rows(whole: _Arguments, rows: range, width: int, local: dict[Buffer, Buffer]) -> _Arguments:
    def moved(view: View) -> View:
        if view.buffer in local:
            return replace(view, buffer=local[view.buffer])
        return view.below(rows.start * width)

    source = whole.window.in_
    if whole.window.out_width != width:  # a pointwise layer sees its pixels as one long row
        pixels = len(rows) * width
        window = replace(
            whole.window, in_=moved(source), width=pixels, padded_width=pixels, out_width=pixels
        )
    else:
        window = whole.window.of_rows(rows.start, len(rows))
        window = replace(window, in_=moved(source)) if source.buffer in local else window
    if isinstance(whole, steps.Block):
        return replace(whole, window=window, out=moved(whole.out))
    out, residual = (view and moved(view) for view in (whole.out, whole.residual))
    return replace(whole, window=window, out=out, residual=residual)
