"""The intermediate representation of every model, between its file and a back end."""

from convlet.graph.builder import Builder
from convlet.graph.core import Graph, Metadata, Node, Port, Value
from convlet.graph.tensor import Array, Element, Quant, Shape, Tensor

__all__ = [
    "Array",
    "Builder",
    "Element",
    "Graph",
    "Metadata",
    "Node",
    "Port",
    "Quant",
    "Shape",
    "Tensor",
    "Value",
]
