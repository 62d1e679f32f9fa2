"""Makes the head that scores every class at each position of a classifier's last map.

What follows the global pooling, or a transformer's choice of its class token, is applied to each
position or patch instead. Where that is one linear layer, the result is a class activation map.
"""

from dataclasses import dataclass, replace

from convlet.graph import Graph, Node, Port, Tensor
from convlet.graph import operators as ops

_MOST_EXTRA_TOKENS = 8  # a class token and registers, before the patches
_PER_TOKEN = (ops.LayerNorm, ops.Binary, ops.Unary, ops.Convert)


class NotPooled(Exception):
    """The model's scores do not come from pooling a map."""


@dataclass(frozen=True)
class HeatHead:
    """`graph` maps 1 x rows x columns x channels to logits of 1 x rows x columns x classes.

    Its input is the last rows x columns positions of each of `maps`, as floats, concatenated along
    the channels.
    """

    maps: list[Tensor]  # of the model
    graph: Graph


def find(graph: Graph) -> HeatHead:
    """Builds the heat map's head for a simplified graph, which it does not change."""
    builder = _HeatHeadBuilder(graph)
    scores = builder.per_position(_logits(graph))
    parts = list(builder.maps.values())
    if len({part.shape[:3] for part in parts}) != 1:
        raise NotPooled("its scores do not come from maps of one size")
    joined = Tensor((*parts[0].shape[:3], sum(part.shape[3] for part in parts)))
    nodes, start = [], 0
    for part in parts:
        channels = range(start, start := start + part.shape[3])
        nodes.append(Node("map", ops.Take(3, tuple(channels)), (joined,), part))
    ports = Port("maps", joined, "float32"), (Port("heat", scores, "float32"),)
    return HeatHead(list(builder.maps), Graph(*ports, [*nodes, *builder.nodes]))


def _logits(graph: Graph) -> Tensor:
    producers, tensor = graph.producers(), graph.outputs[0].tensor
    while node := producers.get(tensor):
        match node.op:
            case ops.Softmax() | ops.Convert() | ops.Reshape() | ops.Unary("sigmoid" | "log"):
                tensor = node.inputs[0]
            case _:
                break
    return tensor


def _computed(node: Node) -> list[Tensor]:
    return [tensor for tensor in node.inputs if tensor.data is None]


def _is_vector(tensor: Tensor) -> bool:
    return tensor.size == max(tensor.shape, default=1)


class _HeatHeadBuilder:
    """Builds float nodes that compute the head's vectors at every position of the last map."""

    def __init__(self, graph: Graph) -> None:
        self._producers = graph.producers()
        stems = (n for n in graph.nodes if isinstance(n.op, ops.Conv) and not n.op.pointwise)
        self._stem = next((node.output for node in stems), None)
        self._per_position: dict[Tensor, Tensor] = {}
        self.maps: dict[Tensor, Tensor] = {}  # from the model's tensors to the head's inputs
        self.nodes: list[Node] = []

    def per_position(self, vector: Tensor) -> Tensor:
        if vector.data is not None:
            if not _is_vector(vector):
                raise NotPooled("its head treats each position in its own way")
            return Tensor((1, 1, 1, vector.size), data=vector.data.reshape(1, 1, 1, -1))
        if vector not in self._per_position:
            node = self._producers.get(vector)
            if node is None or not vector.shape or not _is_vector(vector):
                raise NotPooled("its scores do not come from one vector of features")
            pooling = not _is_vector(node.inputs[0])
            self._per_position[vector] = self._unpooled(node) if pooling else self._applied(node)
        return self._per_position[vector]

    def _applied(self, node: Node) -> Tensor:
        if self._normalises(node):
            return self.per_position(node.inputs[0])
        inputs, op = [self.per_position(tensor) for tensor in node.inputs], node.op
        grids = {tensor.shape[1:3] for tensor in inputs if tensor.data is None}
        match op:
            case ops.Reshape() | ops.Transpose() | ops.Convert():
                return inputs[0]
            case ops.Conv() if op.window.kernel == (1, 1):
                op = replace(op, weights=ops.Weights(op.weights.real()), window=ops.Window())
            case ops.Concat():
                op = ops.Concat(3)
            case ops.Take(_, indices) if len(indices) == node.output.size:
                op = ops.Take(3, indices)
            case ops.Reduce(kind) if node.output.size == 1:
                op = ops.Reduce(kind, 3, 4)
            case ops.Unary() | ops.Binary() | ops.LayerNorm() | ops.Softmax():
                pass
            case _:
                raise NotPooled(f"its head has a {node.kind} layer, {node.name}")
        if len(grids) != 1:
            raise NotPooled("its head joins maps of different sizes")
        return self._add(node, op, inputs, (1, *grids.pop(), node.output.size))

    def _normalises(self, node: Node) -> bool:
        """Whether the node divides a vector by its norm, as an open-set head does.

        Such a node is skipped: it scales all positions alike, whereas dividing each position by its
        own norm would amplify the faint ones.
        """
        if node.kind != "div" or node.inputs[1].size != 1:
            return False
        divisor = self._producers.get(node.inputs[1])
        return divisor is not None and divisor.kind == "sqrt"

    def _unpooled(self, node: Node) -> Tensor:
        """Returns the feature map that a pooling node reduces to a vector."""
        x, channels = node.inputs[0], node.inputs[0].shape[-1]
        source, count = self._producers.get(x), node.output.size // channels
        takes = source and isinstance(source.op, ops.Take) and count <= _MOST_EXTRA_TOKENS
        if source and takes and isinstance(node.op, ops.Reshape):  # DeiT's two tokens, side by side
            each = self._unpooled(source)
            return self._add(node, ops.Concat(3), [each] * count, (*each.shape[:3], x.size))
        pools = isinstance(node.op, ops.Reduce | ops.Pool) and node.output.size == channels
        if not (pools or (isinstance(node.op, ops.Take) and node.output.shape[-1] == channels)):
            raise NotPooled(
                f"{node.name} mixes the positions of its last map instead of pooling them"
            )
        return self._before_mixing(x) if isinstance(node.op, ops.Take) else self._map(x)

    def _map(self, x: Tensor) -> Tensor:
        if x not in self.maps:
            is_image = len(x.shape) == 4 and x.shape[0] == 1 and min(x.shape[1:3]) > 1
            grid = x.shape[1:3] if is_image else self._grid(x.size // x.shape[-1])
            self.maps[x] = Tensor((1, *grid, x.shape[-1]))
        return self.maps[x]

    def _before_mixing(self, x: Tensor) -> Tensor:
        """Returns a transformer's tokens after three quarters of its blocks, with its final norm.

        The last tokens are no use: only the class token is trained to mean anything there, and the
        last blocks copy its prediction into every patch, including the background.
        """
        final: list[Node] = []
        while (node := self._producers.get(x)) and isinstance(node.op, _PER_TOKEN):
            if len(computed := _computed(node)) != 1 or computed[0].shape != x.shape:
                break
            final.append(node)
            [x] = computed
        stream, order = [x], list(self._producers)
        while (node := self._producers.get(x)) and node.kind == "add":
            if len(branches := [t for t in order if t in node.inputs and t.shape == x.shape]) != 2:
                break
            stream.append(x := branches[0])  # the shortcut is the earlier
        x = self._map(stream[len(stream) // 4])
        for node in reversed(final):
            inputs = [x if t.data is None else self.per_position(t) for t in node.inputs]
            x = self._add(node, node.op, inputs, x.shape)
        return x

    def _grid(self, tokens: int) -> tuple[int, int]:
        """Returns the rows and columns of patches: the first convolution's, halved if merged."""
        rows, columns = self._stem.shape[1:3] if self._stem else (1, 1)
        while rows * columns > tokens:
            rows, columns = -(-rows // 2), -(-columns // 2)
        if rows * columns < max(2, tokens - _MOST_EXTRA_TOKENS):
            raise NotPooled(f"its {tokens} tokens do not lie on a grid")
        return rows, columns

    def _add(
        self, origin: Node, op: ops.Operator, inputs: list[Tensor], shape: tuple[int, ...]
    ) -> Tensor:
        self.nodes.append(Node(origin.name, op, tuple(inputs), Tensor(shape)))
        return self.nodes[-1].output
