"""One small function per ONNX operator. Importing a module registers its operators."""

from convlet.formats.onnx.operators import (
    attention,
    constants,
    elementwise,
    fused,
    layers,
    movement,
    normalization,
    quantized,
    resize,
)
from convlet.formats.onnx.registry import OPERATORS

__all__ = [
    "OPERATORS",
    "attention",
    "constants",
    "elementwise",
    "fused",
    "layers",
    "movement",
    "normalization",
    "quantized",
    "resize",
]
