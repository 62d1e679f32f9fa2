"""Gives a graph float16 tensors, for a CPU that can multiply them.

Convolutions and whatever lies between them work in float16. Reductions, norms, softmax and
attention compute in float32, and so does any layer whose values would be too large or too small.
"""

import math
from dataclasses import replace

import numpy as np

from convlet.backends.cpu.fusion import Convolution
from convlet.backends.cpu.scheduling import cost, sizing
from convlet.backends.cpu.target import Target
from convlet.graph import Array, Element, Graph, Node, Tensor
from convlet.graph import operators as ops

HALF, FLOAT = Element.FLOAT16, Element.FLOAT32

# Float16 has its full precision from 2**-14 to 2**16. These leave room for the rest of a tensor
# around its typical or largest value.
_SMALLEST, _LARGEST = 2.0**-8, 2.0**14
_MAX_AVERAGED_TAPS = 49  # a longer float16 sum would lose too much precision
# Functions whose results stay near 1 when their input is tiny.
_UNIT_SCALE_ACTIVATIONS = ("sigmoid", "hard_sigmoid", "tanh", "erf", "exp", "softplus")
_FLOAT16_ACTIVATIONS = (
    "clamp",
    "leaky_relu",
    "hard_sigmoid",
    "hard_swish",
    "sigmoid",
    "silu",
    "tanh",
    "gelu",
    "gelu_tanh",
)
_DATA_MOVEMENT = ops.Reshape | ops.Transpose | ops.Take | ops.Pad | ops.Concat
# These kernels read float16 or float32. Any other operator gets inputs of its output's type.
_ACCEPTS_EITHER_TYPE = (
    ops.Unary
    | ops.Binary
    | ops.Convert
    | ops.Reduce
    | ops.Softmax
    | ops.LayerNorm
    | ops.LocalResponseNorm
)


def with_float16_tensors(graph: Graph, target: Target) -> Graph:
    """A rewritten copy. An output may stay in float16, and is converted only when it is read."""
    rewriter = _Rewriter(graph, target)
    for node in graph.nodes:
        rewriter.add(node)
    outputs = tuple(replace(port, tensor=rewriter.made(port.tensor)) for port in graph.outputs)
    return replace(graph, nodes=rewriter.nodes, outputs=outputs)


class _Rewriter:
    def __init__(self, graph: Graph, target: Target) -> None:
        self.nodes: list[Node] = []
        self._target = target
        self._typical = _typical_magnitudes(graph)
        self._made: dict[Tensor, Tensor] = {}  # from each old tensor to its rewritten form
        self._converted: dict[Tensor, Tensor] = {}

    def add(self, node: Node) -> None:
        half = self._wants_float16(node)
        inputs = tuple(self._input(node, index, half) for index in range(len(node.inputs)))
        output = replace(node.output, real=HALF) if half else node.output
        self._made[node.output] = output
        self.nodes.append(replace(node, inputs=inputs, output=output))

    def made(self, tensor: Tensor) -> Tensor:
        return self._made.get(tensor, tensor)

    def _as_type(self, tensor: Tensor, element: Element, name: str) -> Tensor:
        made = self.made(tensor)
        if made.quant or made.element == element:
            return made
        if tensor not in self._converted:
            self._converted[tensor] = converted = replace(made, real=element)
            if tensor.data is None:
                self.nodes.append(Node(name, ops.Convert(), (made,), converted))
        return self._converted[tensor]

    def _input(self, node: Node, index: int, half: bool) -> Tensor:
        x, op = node.inputs[index], node.op
        first_layer = isinstance(op, ops.Conv) and not op.depthwise and x.shape[-1] <= 4
        takes_any = isinstance(op, _ACCEPTS_EITHER_TYPE)
        if x.data is None and (takes_any or (half and first_layer and index == 0)):
            return self.made(x)  # its kernel converts as it reads
        return self._as_type(x, HALF if half else FLOAT, node.name)

    def _wants_float16(self, node: Node) -> bool:
        tensors = (*node.inputs, node.output)
        if any(t.quant or not _SMALLEST <= self._typical[t] <= _LARGEST for t in tensors):
            return False
        if not all(t.data is None or _in_range(t.data) for t in node.inputs):
            return False
        follows = any(self.made(t).element == HALF for t in node.inputs)
        match op := node.op:
            case ops.Conv():
                fits = _in_range(op.weights.values, _SMALLEST / 4) and _in_range(op.bias)
                return (
                    fits and _can_activate(op.activation) and self._is_faster_in_float16(node, op)
                )
            case ops.Pool(kind, window):
                return follows and (kind == "max" or math.prod(window.kernel) <= _MAX_AVERAGED_TAPS)
            case ops.Unary():
                return follows and _can_activate(op)
            case ops.Binary(kind, activation):
                return follows and kind not in ("div", "pow") and _can_activate(activation)
            case ops.Reduce(kind):
                return follows and kind != "sum"
            case ops.Pad(value=value):
                return follows and _in_range(np.array(value))
            case ops.LayerNorm() | ops.LocalResponseNorm():
                return follows
        return follows and isinstance(op, _DATA_MOVEMENT)

    def _is_faster_in_float16(self, node: Node, op: ops.Conv) -> bool:
        """A large kernel may be quicker by the FFT, which needs floats."""
        if max(op.window.kernel) <= 3 or op.depthwise:
            return True
        half = replace(node, output=replace(node.output, real=HALF))
        as_half, as_float = (
            cost.cycles(
                sizing.schedules(Convolution(n, op, n.inputs[0]), self._target)[0], self._target
            )
            for n in (half, node)
        )
        return as_half < as_float


def _in_range(values: Array, least: float = 0) -> bool:
    return bool(least <= max(values.max(), -values.min()) <= _LARGEST)


def _can_activate(op: ops.Unary) -> bool:
    """A clamp's infinite limits are exact, but a large finite one would overflow."""
    limits = [value for value in (op.alpha, op.beta) if math.isfinite(value)]
    return op.kind in _FLOAT16_ACTIVATIONS and all(abs(value) <= _LARGEST for value in limits)


def _typical_magnitudes(graph: Graph) -> dict[Tensor, float]:
    """A guess at each tensor's root mean square, for an input of about one.

    The hardware reports an overflow, but an underflow has to be predicted.
    """
    sizes = {graph.input.tensor: 1.0}
    for node in graph.nodes:
        for t in node.inputs:
            if t.data is not None:
                sizes[t] = _root_mean_square(t.data) or 1.0
        first, *others = (sizes[t] for t in node.inputs)
        match op := node.op:
            case ops.Conv():
                weights = op.weights.real()
                gain = _root_mean_square(weights) * math.sqrt(weights[0].size)
                size = math.hypot(first * gain, _root_mean_square(op.bias), *others)
                size = 1 if op.activation.kind in _UNIT_SCALE_ACTIVATIONS else size
            case ops.Binary("mul"):
                size = first * others[0]
            case ops.Binary("div"):
                size = first / others[0]
            case ops.LayerNorm() | ops.Softmax():
                size = 1
            case ops.Unary(kind) if kind in _UNIT_SCALE_ACTIVATIONS:
                size = 1
            case ops.Attention():
                size = others[1]
            case _:
                size = max([first, *others])
        if 1 < size <= _LARGEST:
            size = 1  # moderate gains do not pile up, since activations cut them back
        sizes[node.output] = max(size, 1e-30)
    return sizes


def _root_mean_square(values: Array) -> float:
    flat = values.reshape(-1)
    return math.sqrt(np.einsum("i,i", flat, flat, dtype=np.float64) / flat.size)
