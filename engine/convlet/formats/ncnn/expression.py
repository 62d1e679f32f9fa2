"""The sizes that pnnx leaves to be computed, such as "-1,*(0h,2),+(1c,2)".

Operators come before their arguments, and `1c` is the number of channels of the second input.
"""

import math
import operator
import re
from collections.abc import Callable, Mapping, Sequence

from convlet.errors import ConvletError

_ONE: dict[str, Callable[[float], float]] = {
    "abs": abs,
    "ceil": math.ceil,
    "floor": math.floor,
    "neg": operator.neg,
    "round": lambda x: math.floor(x + 0.5),
    "sqrt": math.sqrt,
    "trunc": math.trunc,
}
_TWO: dict[str, Callable[[float, float], float]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "//": operator.floordiv,
    "max": max,
    "min": min,
}


def evaluate(text: str, inputs: Sequence[Mapping[str, int]]) -> list[int]:
    """`inputs` has the sizes of each input by letter. One that it lacks is 1."""
    stack: list[float] = []
    for token in reversed(re.findall(r'[^(),"\0]+', text)):
        if token in _ONE:
            stack.append(float(_ONE[token](stack.pop())))
        elif token in _TWO:
            stack.append(_TWO[token](stack.pop(), stack.pop()))
        elif re.fullmatch(r"\d[whdcn]", token):
            stack.append(float(inputs[int(token[0])].get(token[1], 1)))
        elif re.fullmatch(r"-?[\d.]+(e[-+]?\d+)?", token):
            stack.append(float(token))
        else:
            raise ConvletError(f"{token!r} in a computed size is not supported")
    return [int(number) for number in reversed(stack)]
