"""Computes at load time what does not depend on the image. Importers and passes share it."""

from collections.abc import Sequence

import numpy as np

from convlet.graph import reference
from convlet.graph.core import Node, Value
from convlet.graph.tensor import Array


def fold(nodes: Sequence[Node], wanted: Sequence[Value]) -> list[Array]:
    """The `wanted` values as they would be stored, by nodes that start from constants alone."""
    known = reference.evaluate_nodes(nodes, {})
    stored = (known.get(x.tensor, x.tensor.data) for x in wanted)
    return [np.asarray(data).transpose(x.axes) for data, x in zip(stored, wanted, strict=True)]
