"""The table of TFLite operators, and the forms in which they take their inputs.

An operator is called with the Builder, its options and its inputs. It computes on real numbers.
Its caller applies the fused activation and then quantises as the output tensor says.
"""

from typing import TypeAlias

from convlet.errors import ConvletError
from convlet.formats.importing import Operators
from convlet.formats.tflite.file import Constant
from convlet.graph import Builder, Value

Operand: TypeAlias = Value | Constant

operator = Operators()


def value(graph: Builder, x: Operand) -> Value:
    return x if isinstance(x, Value) else graph.constant(x.real())


def constant(x: Operand) -> Constant:
    if not isinstance(x, Constant):
        raise ConvletError("its weights, shapes and axes must not depend on the image")
    return x


def integers(x: Operand) -> list[int]:
    data = constant(x).data
    if data.dtype.kind != "i" or data.size > 1 << 20:
        raise ConvletError(f"expected a few integers, not {data.size} of {data.dtype}")
    return list(data.ravel().tolist())


def integer(x: Operand) -> int:
    (only,) = integers(x)
    return only
