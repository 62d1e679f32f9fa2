"""Where tensors live: views into buffers, and buffers in the arena."""

import math
from dataclasses import dataclass, replace
from typing import Any

from convlet.backends.cpu.number_formats import ELEMENT_CODES
from convlet.backends.planfile import ALIGNMENT
from convlet.graph import Element, Graph, Node, Quant, Shape, Tensor
from convlet.graph import operators as ops
from convlet.system.native import lib


def aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


def staggered(size: int) -> int:
    """An odd number of cache lines: blocks this far apart do not compete for the same sets."""
    return aligned(size) | ALIGNMENT


def row_stride(row_bytes: int) -> int:
    return staggered(row_bytes) if row_bytes % 512 == 0 else row_bytes


@dataclass(eq=False)
class Buffer:
    size: int
    space: int = lib.CONVLET_ARENA
    offset: int = 0
    first: int = -1  # the first and the last step that use it
    last: int = -1
    overwrites: "Buffer | None" = None  # a buffer that its first step may overwrite in place

    def use(self, step: int) -> None:
        self.first, self.last = step if self.first < 0 else self.first, step


@dataclass(frozen=True)
class View:
    """Rows along a tensor's last axis."""

    buffer: Buffer
    stride: int
    element: Element
    quant: Quant | None = None
    offset: int = 0

    def shifted(self, offset: int) -> "View":
        return replace(self, offset=self.offset + offset)

    def repeated(self) -> "View":
        """A view in which every row is this one's first row."""
        return replace(self, stride=0)

    def below(self, rows: int) -> "View":
        """A view that starts `rows` rows later."""
        return self.shifted(rows * self.stride)

    def strides(self, shape: Shape) -> list[int]:
        outer = [self.stride * math.prod(shape[axis + 1 : -1]) for axis in range(len(shape) - 1)]
        return [*outer, self.element.bytes][: len(shape)]

    def fields(self) -> dict[str, Any]:
        return {
            "space": self.buffer.space,
            "offset": self.buffer.offset + self.offset,
            "stride": self.stride,
            "element": ELEMENT_CODES[self.element],
            "zero": self.quant.unsigned_zero if self.quant else 0,
            "scale": self.quant.scale if self.quant else 1.0,
        }


def row_bytes(tensor: Tensor) -> int:
    return math.prod(tensor.shape[-1:]) * tensor.element.bytes


class Placement:
    """Gives each tensor a view. Reshapes and channel slices are views of their input, and the
    parts of a concatenation are views of the whole, so that none of them needs a step."""

    def __init__(self, graph: Graph) -> None:
        source = graph.input.tensor
        whole = Buffer(source.nbytes, lib.CONVLET_INPUT)
        self.views = {source: View(whole, row_bytes(source), source.element, source.quant)}
        self._dense = {port.tensor for port in graph.outputs}
        self._parents: dict[Tensor, tuple[Tensor, int]] = {}  # and the offset in the parent's row
        self._reshaped: dict[Tensor, Tensor] = {}
        for node in graph.nodes:
            if _needs_dense(node):
                self._dense.update((*node.inputs, node.output))
        for node in graph.nodes:
            x, y = node.inputs[0], node.output
            match node.op:
                case ops.Reshape():
                    self._reshaped[y] = x
                case ops.Take(axis, (first, *_) as indices) if axis == len(y.shape) - 1:
                    if (
                        indices == tuple(range(first, first + len(indices)))
                        and y not in self._dense
                    ):
                        self._parents[y] = x, first * y.element.bytes
                case ops.Concat(axis) if axis == len(y.shape) - 1:
                    self._nest(node)

    def keep_dense(self, tensor: Tensor) -> None:
        self._dense.add(tensor)

    def is_alias(self, node: Node) -> bool:
        if isinstance(node.op, ops.Take):
            return self._parents.get(node.output, (None,))[0] is node.inputs[0]
        return isinstance(node.op, ops.Reshape)

    def is_inside(self, part: Tensor, whole: Tensor, offset: int) -> bool:
        return self._parents.get(part) == (whole, offset)

    def view(self, tensor: Tensor) -> View:
        chain = []
        while tensor not in self.views and (tensor in self._parents or tensor in self._reshaped):
            chain.append(tensor)
            tensor = self._reshaped.get(tensor) or self._parents[tensor][0]
        if tensor not in self.views:
            row = row_bytes(tensor)
            stride = row if tensor in self._dense else row_stride(row)
            buffer = Buffer(tensor.nbytes // row * stride)
            self.views[tensor] = View(buffer, stride, tensor.element, tensor.quant)
        view = self.views[tensor]
        for tensor in reversed(chain):
            if tensor in self._reshaped:
                view = replace(view, stride=row_bytes(tensor))
            else:
                view = view.shifted(self._parents[tensor][1])
            self.views[tensor] = view
        return view

    def _nest(self, concat: Node) -> None:
        """Places the parts of a concatenation inside its output, where they can be."""
        offset = 0
        for part in concat.inputs:
            placed = part in self.views or part in self._parents or part in self._dense
            if not placed and part.data is None and part.quant == concat.output.quant:
                self._parents[part] = concat.output, offset
            offset += part.shape[-1] * concat.output.element.bytes


def _needs_dense(node: Node) -> bool:
    """Whether the node's tensors must have no padding between their rows."""
    if isinstance(node.op, ops.Reduce):
        return node.op.stop != len(node.output.shape) - 1
    return isinstance(node.op, ops.Reshape | ops.Transpose)


def pack_arena(buffers: list[Buffer]) -> int:
    """Gives each buffer the lowest offset that is free for its lifetime, largest first.

    `buffers` are in the order of their first use. One takes the place of the buffer that it
    overwrites, if no later step needs that.
    """
    places: dict[Buffer, Buffer] = {}
    for buffer in buffers:
        if buffer.overwrites and buffer.overwrites.last == buffer.first:
            place = places[buffer] = places[buffer.overwrites]
            place.size, place.last = max(place.size, buffer.size), buffer.last
        else:
            places[buffer] = replace(buffer)
    size = _pack(list(dict.fromkeys(places.values())))
    for buffer, place in places.items():
        buffer.offset = place.offset
    return size


def _pack(buffers: list[Buffer]) -> int:
    by_step: dict[int, list[Buffer]] = {}
    for buffer in sorted(buffers, key=lambda buffer: -buffer.size):
        steps = [by_step.setdefault(step, []) for step in range(buffer.first, buffer.last + 1)]
        buffer.offset = 0
        for other in sorted({b for step in steps for b in step}, key=lambda other: other.offset):
            if buffer.offset + buffer.size <= other.offset:
                break
            buffer.offset = max(buffer.offset, aligned(other.offset + other.size))
        for step in steps:
            step.append(buffer)
    return max((aligned(buffer.offset + buffer.size) for buffer in buffers), default=0)
