"""Takes the last layer off a Graph, and puts a new one on."""

from dataclasses import dataclass, replace

from convlet.errors import ConvletError
from convlet.graph import Array, Graph, Node, Port, Tensor, Value
from convlet.graph import operators as ops
from convlet.passes import optimize, simplify
from convlet.tools.quantize.rewrite import rewrite
from convlet.tools.quantize.statistics import Statistics


@dataclass(frozen=True)
class Trunk:
    """A model up to its features, which are one row: 1 x 1 x 1 x width."""

    graph: Graph
    features: Tensor
    layer: str  # the name of the layer that was taken off
    integer: bool  # whether that layer read 8-bit values

    @property
    def width(self) -> int:
        return self.features.size

    def extractor(self) -> Graph:
        """An optimised Graph that gives the features as floats."""
        named = {"features": Value.of(self.features)}
        return optimize(replace(self.graph, nodes=[*self.graph.nodes], named=named), list(named))

    def with_head(self, weights: Array, bias: Array, examples: Array) -> Graph:
        """The model that gives `weights @ features + bias` as floats, since 8-bit logits tie.

        `examples` are rows of features, on which an integer layer is calibrated.
        """
        op = ops.Conv(ops.Weights(weights[:, None, None, :]), bias, ops.Window())
        sums, logits = Tensor((1, 1, 1, len(bias))), Tensor((1, len(bias)))
        name = "logits" if self.graph.input.name != "logits" else "output"
        nodes = [
            *self.graph.nodes,
            Node(self.layer, op, (self.features,), sums),
            Node(self.layer, ops.Reshape(), (sums,), logits),
        ]
        named = {key: value for key, value in self.graph.named.items() if key != name}
        graph = Graph(self.graph.input, (Port(name, logits, "float32"),), nodes, named)
        if self.integer:
            seen = Statistics()
            for row in examples[:: len(examples) // 1000 + 1]:
                seen.add(row.reshape(self.features.shape))
            chosen = {} if self.features.quant else {self.features: self.features}
            # Only the new layer and the node before it: the others keep the weights they have.
            start = -3 if chosen else -2
            head = rewrite(replace(graph, nodes=nodes[start:]), chosen, {self.features: seen})
            graph.nodes[start:] = head.nodes
        return graph


def cut(graph: Graph, name: str) -> Trunk:
    """Consumes `graph`. Whatever follows the last layer goes too: pooling, ReLU or softmax."""
    graph.outputs = graph.outputs[:1]
    graph = replace(simplify(graph), named=graph.named)
    last = next((node for node in reversed(graph.nodes) if isinstance(node.op, ops.Conv)), None)
    if last is None or graph.input.tensor in _needed(graph, graph.outputs[0].tensor, last):
        raise ConvletError(
            f"{name} does not end in a fully connected layer or a 1 x 1 convolution, so there is "
            "no last layer to replace. Give an image classifier as --base."
        )
    x = last.inputs[0]
    needed = _needed(graph, x)
    nodes, features = [node for node in graph.nodes if node.output in needed], x
    if last.output.size > last.output.shape[-1]:
        # The layer came before the global pooling. The new one is linear, so it can come after.
        features = Tensor((1, 1, 1, x.shape[-1]))
        pooling = next((n for n in graph.nodes[::-1] if isinstance(n.op, ops.Reduce)), last)
        nodes.append(Node(pooling.name, ops.Reduce("mean", 1, 3), (x,), features))
    elif x.size > x.shape[-1]:  # its kernel covered the whole image
        features = Tensor((1, 1, 1, x.size), x.quant)
        nodes.append(Node(last.name, ops.Reshape(), (x,), features))
    named = {key: value for key, value in graph.named.items() if value.tensor in needed}
    return Trunk(Graph(graph.input, (), nodes, named), features, last.name, bool(x.quant))


def _needed(graph: Graph, tensor: Tensor, without: Node | None = None) -> set[Tensor]:
    """Every tensor that `tensor` is computed from, other than by way of the node `without`."""
    needed = {tensor}
    for node in reversed(graph.nodes):
        if node.output in needed and node is not without:
            needed.update(node.inputs)
    return needed
