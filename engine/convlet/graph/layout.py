"""The part of the Builder that moves no data until it must.

A `Value` carries a pending transposition. Transposing one is free, and a `Transpose` node appears
only where an operator needs another order than the one in memory. So an NCHW model, whose importer
transposes around every convolution, ends up NHWC throughout.
"""

import math
from collections.abc import Sequence

from convlet.errors import ConvletError
from convlet.graph.core import Node, Value
from convlet.graph.operators import Operator, Reshape, Take, Transpose
from convlet.graph.tensor import Quant, Shape, Tensor

MAX_RANK = 6
MAX_ELEMENTS = 1 << 28
MAX_NODES = 20_000


def check_shape(shape: Sequence[int]) -> Shape:
    """Refuses shapes that are empty, or so large that a damaged file is the likely cause."""
    shape = tuple(int(n) for n in shape)
    if len(shape) > MAX_RANK or any(n < 1 for n in shape) or math.prod(shape) > MAX_ELEMENTS:
        raise ConvletError(
            f"a tensor of shape {shape} is outside the limits: "
            f"1 to {MAX_ELEMENTS} elements on at most {MAX_RANK} axes"
        )
    return shape


def inverse(axes: Sequence[int]) -> Shape:
    return tuple(sorted(range(len(axes)), key=axes.__getitem__))


class LayoutBuilder:
    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.layer = ""  # the importer sets this to name the nodes that follow
        self._stored: dict[Value, Tensor] = {}
        self._positions: dict[Tensor, int] = {}

    def emit(
        self, op: Operator, inputs: Sequence[Tensor], shape: Shape, quant: Quant | None = None
    ) -> Tensor:
        if len(self.nodes) >= MAX_NODES:
            raise ConvletError(f"the model has more than {MAX_NODES} operations")
        output = Tensor(check_shape(shape), quant)
        self.nodes.append(Node(self.layer, op, tuple(inputs), output))
        moves = isinstance(op, Reshape | Transpose | Take)
        self._positions[output] = self._positions.get(inputs[0], -1) if moves else len(self.nodes)
        return output

    def position(self, x: Value) -> int:
        """Returns a sort key that is greater for values that were computed later."""
        return self._positions.get(x.tensor, -1)

    def axis(self, x: Value, axis: int) -> int:
        """Checks an axis of `x`, and counts a negative one from the end."""
        if not -x.rank <= axis < x.rank:
            raise ConvletError(f"a tensor of shape {x.shape} has no axis {axis}")
        return int(axis) % x.rank

    def transpose(self, x: Value, axes: Sequence[int]) -> Value:
        order = [self.axis(x, axis) for axis in axes]
        if sorted(order) != list(range(x.rank)):
            raise ConvletError(f"{tuple(axes)} is not an order of the axes of shape {x.shape}")
        return Value(x.tensor, tuple(x.axes[axis] for axis in order))

    def swap_last(self, x: Value) -> Value:
        return self.transpose(x, (*range(x.rank - 2), -1, -2))

    def to_nhwc(self, x: Value) -> Value:
        return self.transpose(x, (0, 2, 3, 1))

    def to_nchw(self, x: Value) -> Value:
        return self.transpose(x, (0, 3, 1, 2))

    def store(self, x: Value) -> Tensor:
        """A tensor that holds `x` in the order of its own axes."""
        if x.axes == tuple(range(x.rank)):
            return x.tensor
        if x not in self._stored:
            moved = [axis for axis in x.axes if x.tensor.shape[axis] > 1]
            op = Reshape() if moved == sorted(moved) else Transpose(x.axes)
            self._stored[x] = self.emit(op, [x.tensor], x.shape, x.tensor.quant)
        return self._stored[x]

    def store_like(self, x: Value, axes: Shape) -> Tensor:
        """A tensor `t` for which `Value(t, axes)` equals `x`."""
        return self.store(self.transpose(x, inverse(axes)))

    def reshape(self, x: Value, shape: Sequence[int]) -> Value:
        """Keeps the order in memory wherever axes are only split, or merged with neighbours."""
        shape = check_shape(shape)
        if math.prod(shape) != x.tensor.size:
            raise ConvletError(f"a tensor of shape {x.shape} cannot be reshaped to {shape}")
        if shape == x.shape:
            return x
        runs = sorted(_matching_runs(x.shape, shape), key=lambda run: x.axes[run[0][0]])
        old = [axis for axis, n in enumerate(x.shape) if n == 1] + [a for r, _ in runs for a in r]
        new = [axis for axis, n in enumerate(shape) if n == 1] + [a for _, r in runs for a in r]
        source = self.store(self.transpose(x, old))
        stored = self.emit(Reshape(), [source], tuple(shape[a] for a in new), source.quant)
        return Value(stored, inverse(new))


def _matching_runs(old: Shape, new: Shape) -> list[tuple[list[int], list[int]]]:
    """Pairs the shortest runs of axes that hold equally many elements, leaving out ones."""
    olds, news = ([axis for axis, n in enumerate(shape) if n > 1] for shape in (old, new))
    runs = []
    while olds:
        left, right = [olds.pop(0)], [news.pop(0)]
        while gap := math.prod(old[a] for a in left) - math.prod(new[a] for a in right):
            if gap < 0:
                left.append(olds.pop(0))
            else:
                right.append(news.pop(0))
        runs.append((left, right))
    return runs
