"""Nodes from before opset 7, in today's terms."""

from typing import Any

from convlet.formats.onnx.builder import OnnxBuilder

_HINTS = ("broadcast", "consumed_inputs", "is_test")  # that change nothing in inference


def update(graph: OnnxBuilder, name: str, inputs: list[Any], attributes: dict[str, Any]) -> None:
    """Changes `inputs` and `attributes` in place. Broadcasting used to start from a given axis."""
    for hint in _HINTS:
        attributes.pop(hint, None)
    axis = None
    if name in ("Add", "Div", "Mul", "Pow", "Sub"):
        axis = attributes.pop("axis", None)
    elif name == "PRelu":
        axis = 1
    elif name == "Pad" and "paddings" in attributes:
        attributes["pads"] = attributes.pop("paddings")
    elif name == "Concat":
        attributes.setdefault("axis", 1)
    if axis is not None:
        rank, shape = len(inputs[0].shape), graph.shape(inputs[1])
        inputs[1] = graph.shaped(inputs[1], (*shape, *[1] * (rank - axis % rank - len(shape))))
