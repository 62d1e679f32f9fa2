"""The table of operators, and how a node's inputs and attributes become a function's arguments.

Inputs are passed by position and attributes by name, so one signature serves the opsets in which
an attribute became an input. Annotations say what an argument may be, and are checked:

    Value     a float tensor; a constant is made into one
    Operand   any tensor, as it comes
    Array     a constant; with `| Encoded`, quantised weights stay quantised
    Ints, Floats, int, float, str     an attribute, or a constant of that form
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from types import NoneType, UnionType
from typing import Any, TypeVar, Union, get_args, get_origin

import numpy as np

from convlet.errors import ConvletError
from convlet.formats.onnx.builder import Encoded, Floats, Ints, NotANumber, OnnxBuilder
from convlet.graph import Array, Value

Function = TypeVar("Function", bound=Callable[..., Any])

MAX_LIST = 1 << 16


@dataclass(frozen=True)
class Sliding:
    """The attributes that convolutions and pools share. They take them as one `sliding`."""

    auto_pad: str = "NOTSET"
    dilations: Ints = ()
    kernel_shape: Ints = ()
    pads: Ints = ()
    strides: Ints = ()


_SLIDING = inspect.signature(Sliding).parameters


@dataclass(frozen=True)
class Operator:
    function: Callable[..., Any]
    signature: inspect.Signature
    constants_only: bool

    def apply(
        self, graph: OnnxBuilder, inputs: Sequence[Any], attributes: Mapping[str, Any]
    ) -> list[Any]:
        """The node's outputs. They are constants if all of its inputs are."""
        if "sliding" in self.signature.parameters:
            shared = {n: _argument(graph, p, attributes.get(n)) for n, p in _SLIDING.items()}
            attributes = {n: given for n, given in attributes.items() if n not in shared}
            attributes["sliding"] = Sliding(**shared)
        if unknown := sorted(set(attributes) - set(self.signature.parameters)):
            raise ConvletError(f"its attribute {unknown[0]!r} is not supported")
        try:
            call = self.signature.bind(graph, *inputs, **attributes)
        except TypeError as error:
            raise ConvletError(f"this form of the operator is not supported ({error})") from None
        first_node = len(graph.nodes)
        for name, given in list(call.arguments.items())[1:]:
            parameter = self.signature.parameters[name]
            if parameter.kind is parameter.VAR_POSITIONAL:
                call.arguments[name] = [_argument(graph, parameter, item) for item in given]
            else:
                call.arguments[name] = _argument(graph, parameter, given)
        result = self.function(*call.args, **call.kwargs)
        results = result if isinstance(result, list) else [result]
        if isinstance(results[0], Value) and not any(isinstance(x, Value) for x in inputs):
            return graph.fold([graph.value(r) for r in results], first_node)
        return [np.asarray(r) if isinstance(r, np.generic) else r for r in results]


OPERATORS: dict[str, Operator] = {}  # outside the standard domain, as "domain.Name"


def operator(*names: str, constants_only: bool = False) -> Callable[[Function], Function]:
    """Registers a function as the operators `names`. It returns a list for several outputs."""

    def register(function: Function) -> Function:
        entry = Operator(function, inspect.signature(function), constants_only)
        OPERATORS.update(dict.fromkeys(names, entry))
        return function

    return register


def _argument(graph: OnnxBuilder, parameter: inspect.Parameter, given: Any) -> Any:
    name, hint = parameter.name, parameter.annotation
    kinds = set(get_args(hint) if get_origin(hint) in (Union, UnionType) else [hint]) - {NoneType}
    if given is None:
        if parameter.default is not parameter.empty:
            return parameter.default
        if NoneType not in get_args(hint):
            raise ConvletError(f"its input {name!r} is missing")
    if given is None or isinstance(given, Sliding):
        return given
    if isinstance(given, NotANumber):
        if NotANumber not in kinds:
            raise ConvletError("only Where can read the result of IsNaN")
        return given
    if isinstance(given, Encoded):
        graph.spend(given.shape, 4)
        if Encoded in kinds:
            return given
        given = given.decode()
    if isinstance(given, Value):
        if Value not in kinds:
            raise ConvletError(f"its input {name!r} must be a constant, but depends on the image")
        return given if Array in kinds else graph.real(given)
    if kinds == {str} and isinstance(given, bytes):
        return given.decode(errors="replace")
    array = np.asarray(given)
    graph.spend(array.shape, max(array.itemsize, 4))
    if array.dtype.kind in "biuf":
        if Array in kinds:
            return array
        if Value in kinds:
            return graph.constant(array)
        if kinds & {Ints, Floats} and array.size <= MAX_LIST:
            return tuple(map(int if Ints in kinds else float, array.flat))
        if kinds & {int, float} and array.size == 1:
            return (int if int in kinds else float)(array.item())
    raise ConvletError(f"its {name!r} has the wrong type or size: {array.dtype}, {array.shape}")
