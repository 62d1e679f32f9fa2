"""Decides which nodes run together.

These are not fused, and take a step of their own: transposes, padding and conversions that no
convolution can absorb; shuffled channels that bypass every convolution, as half of ShuffleNet's do;
an 8-bit squeeze-excite's mean and product; and requantising after an activation other than a clamp.
"""

import math
from collections import Counter
from dataclasses import dataclass, field, replace
from typing import TypeAlias

from convlet.backends.cpu.memory import Placement
from convlet.graph import Graph, Node, Tensor
from convlet.graph import operators as ops

_ONE_PIXEL = ops.Window()


@dataclass(frozen=True)
class Convolution:
    """A convolution that is not depthwise, with any node that is fused into its input's copy."""

    node: Node
    op: ops.Conv
    source: Tensor
    planar: bool = False  # the source is NCHW
    gate: Tensor | None = None  # multiplies each channel of the source
    picks: tuple[int, ...] = ()  # the source's channels to read

    @property
    def plain(self) -> bool:
        """Whether it reads its node's own input, with nothing fused before it."""
        return self.source is self.node.inputs[0]

    @property
    def integer(self) -> bool:
        return self.source.quant is not None

    @property
    def residual(self) -> Tensor | None:
        return self.node.inputs[1] if len(self.node.inputs) > 1 else None

    @property
    def outputs(self) -> int:
        return len(self.op.weights.values)

    @property
    def images(self) -> int:
        """The batch size. Each image takes a step, but a pointwise layer sees them all as one."""
        return 1 if self.op.window == _ONE_PIXEL else self.node.output.shape[0]

    @property
    def pixels(self) -> int:
        """The output pixels of one image."""
        return self.node.output.size // self.outputs // self.images

    @property
    def columns(self) -> int:
        """The outputs of one group."""
        return self.outputs // self.op.groups

    @property
    def inputs(self) -> int:
        """The channels of one group."""
        return int(self.op.weights.values.shape[3])

    @property
    def depth(self) -> int:
        """The products in each sum."""
        return int(self.op.weights.values.size) // self.outputs


@dataclass(frozen=True)
class Block:
    """A depthwise or pooling layer, and the convolutions on either side that only it connects."""

    node: Node
    window: ops.Window
    expand: Convolution | None = None
    project: Convolution | None = None
    sums: bool = False  # whether a global mean follows, as in squeeze-excite


@dataclass(frozen=True)
class MultiplyAdd:
    """a * b + c in one step, as for a normalisation that had no convolution to fold into."""

    node: Node
    operands: tuple[Tensor, ...]


@dataclass(frozen=True)
class Product:
    """`matrices` products of `rows` x `depth` and `depth` x `columns`. In attention, the result's
    softmax then meets `columns` x `mixed` values."""

    node: Node
    matrices: int
    rows: int
    depth: int
    columns: int
    mixed: int = 0

    @classmethod
    def of(cls, node: Node) -> "Product":
        left, (*batch, rows, width) = node.inputs[0], node.output.shape
        if isinstance(node.op, ops.Attention):
            heads, keys = node.op.heads, node.inputs[1].shape[1]
            return cls(node, batch[0] * heads, rows, left.shape[2] // heads, keys, width // heads)
        return cls(node, math.prod(batch), rows, left.shape[-1], width)


@dataclass(frozen=True)
class Chain:
    """Consecutive layers that can compute any strip of rows independently of the other strips.

    They are convolutions that read each other's outputs only pixel by pixel, and at most one max
    pooling layer. `local` has the tensors that only they use. Every tensor before the pooling must
    be local.
    """

    members: tuple[Convolution | Block, ...]
    local: frozenset[Tensor]

    @property
    def node(self) -> Node:
        return self.members[-1].node

    def rows(self, member: int, strip: int) -> list[range]:
        """The output rows that a member computes for each strip. A pooling's inputs overlap."""
        height = self.node.output.shape[1]
        strips = [range(top, min(top + strip, height)) for top in range(0, height, strip)]
        pool = next((m for m in self.members[member + 1 :] if isinstance(m, Block)), None)
        if pool is None:
            return strips
        step, above = pool.window.stride[0], pool.window.padding[0]
        below, inputs = pool.window.span[0] - above, pool.node.inputs[0].shape[1]
        return [
            range(max(rows[0] * step - above, 0), min(rows[-1] * step + below, inputs))
            for rows in strips
        ]


# The units that can run in several ways.
Scheduled: TypeAlias = Convolution | Block | Product | Chain
Unit: TypeAlias = Scheduled | MultiplyAdd | Node


@dataclass
class _UnitBuilder:
    graph: Graph
    placement: Placement
    units: dict[Tensor, Unit] = field(default_factory=dict)  # by output, in running order

    def __post_init__(self) -> None:
        self.readers = self.graph.readers()
        self.reads = Counter({tensor: len(readers) for tensor, readers in self.readers.items()})

    def bypass(self, tensor: Tensor) -> None:
        """Records that one reader has absorbed the producer of `tensor`.

        The producer's own unit is dropped when no other reader is left.
        """
        self.reads[tensor] -= 1
        if not self.reads[tensor]:
            del self.units[tensor]

    def private_producer(self, tensor: Tensor) -> Unit | None:
        """The unit that makes `tensor`, if the tensor has only one reader."""
        return self.units.get(tensor) if len(self.readers[tensor]) == 1 else None

    def convolution(self, node: Node, op: ops.Conv) -> Convolution:
        x = node.inputs[0]
        conv, before = Convolution(node, op, x), self.units.get(x)
        if op.groups > 1 or not (isinstance(before, Node) and _one_image(x)):
            return conv
        match before.op:
            case ops.Transpose((0, 2, 3, 1)) if x.shape[3] <= 4:
                conv = replace(conv, source=before.inputs[0], planar=True)
            case ops.Take(3, picks) if op.pointwise and not self.placement.is_alias(before):
                conv = replace(conv, source=before.inputs[0], picks=picks)
            case ops.Binary("mul", ops.IDENTITY) if op.pointwise and self.private_producer(x):
                gate, image = sorted(before.inputs, key=lambda tensor: tensor.size)
                elements = {t.element for t in (x, gate, image, node.output)}
                floats = not x.quant and len(elements) == 1
                if floats and image.shape == x.shape and gate.shape == (1, 1, 1, x.shape[3]):
                    conv = replace(conv, source=image, gate=gate)
        if not conv.plain:
            self.bypass(x)
        return conv

    def block(self, node: Node, window: ops.Window) -> Block:
        if not _one_image(node.output):
            return Block(node, window)
        expand = self.private_producer(node.inputs[0])
        if isinstance(expand, Convolution) and _can_expand(expand):
            self.bypass(node.inputs[0])
        else:
            expand = None
        means = (r.op == ops.Reduce("mean", 1, 3) for r in self.readers[node.output] if r)
        return Block(node, window, expand, sums=any(means) and not node.output.quant)

    def unit(self, node: Node) -> Unit:
        op = node.op
        if isinstance(op, ops.Pool) or (isinstance(op, ops.Conv) and op.depthwise):
            return self.block(node, op.window)
        if isinstance(op, ops.Conv):
            conv = self.convolution(node, op)
            block = self.private_producer(node.inputs[0])
            if not (isinstance(block, Block) and op.pointwise and conv.plain):
                return conv
            if block.project or not _one_image(node.output):
                return conv
            if self.feeds_window(node.output) and _can_expand(conv):
                return conv
            self.bypass(node.inputs[0])
            return replace(block, project=conv)
        if isinstance(op, ops.MatMul | ops.Attention):
            return Product.of(node)
        if isinstance(op, ops.Binary) and op.kind == "add" and not node.inputs[0].quant:
            product = self.private_producer(node.inputs[0])
            if isinstance(product, Node) and product.op == ops.Binary("mul"):
                self.bypass(product.output)
                return MultiplyAdd(node, (*product.inputs, node.inputs[1]))
        return node

    def feeds_window(self, tensor: Tensor) -> bool:
        reader, *others = self.readers[tensor]
        op = reader.op if reader and not others else None
        return isinstance(op, ops.Pool) or (isinstance(op, ops.Conv) and op.depthwise)


def _one_image(tensor: Tensor) -> bool:
    return len(tensor.shape) == 4 and tensor.shape[0] == 1


def _can_expand(conv: Convolution) -> bool:
    """Larger kernels on many channels gain more from Winograd or the FFT than from fusion."""
    window = conv.op.window
    gemm = window.kernel == (1, 1) or window.stride != (1, 1) or conv.node.inputs[0].shape[3] < 8
    same_type = conv.integer == (conv.node.output.quant is not None)
    return gemm and same_type and conv.op.groups == 1 and not conv.residual


def fuse(graph: Graph, placement: Placement) -> list[Unit]:
    """The graph's work in running order. Nodes that are only views of others are left out."""
    found = _UnitBuilder(graph, placement)
    for node in graph.nodes:
        found.units[node.output] = found.unit(node)
    return [u for u in found.units.values() if not (isinstance(u, Node) and placement.is_alias(u))]
