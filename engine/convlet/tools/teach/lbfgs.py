"""L-BFGS for a smooth convex function. SciPy has one, but is larger than all of Convlet."""

from collections import deque
from collections.abc import Callable

import numpy as np

from convlet.graph import Array

MAX_STEPS = 200
HISTORY = 8
TOLERANCE = 1e-4  # it stops when `PATIENCE` steps together gain less than this share of the value
PATIENCE = 3


def minimize(objective: Callable[[Array], tuple[float, Array]], x: Array) -> Array:
    """`objective` gives a positive value and its gradient. The start, `x`, is left as it is."""
    value, gradient = objective(x)
    history: deque[tuple[Array, Array, float]] = deque(maxlen=HISTORY)
    values = deque([value], maxlen=PATIENCE + 1)
    for _ in range(MAX_STEPS):
        step = -_newton_step(gradient, history)
        for _ in range(20):
            new_value, new_gradient = objective(x + step)
            if new_value < value + 1e-4 * _dot(gradient, step):
                break
            step /= 3
        else:
            break  # what is left to gain is lost in rounding
        change = new_gradient - gradient
        if (curvature := _dot(step, change)) > 0:
            history.append((step, change, curvature))
        x, value, gradient = x + step, new_value, new_gradient
        values.append(value)
        if len(values) > PATIENCE and values[0] - value < TOLERANCE * value:
            break
    return x


def _newton_step(gradient: Array, history: deque[tuple[Array, Array, float]]) -> Array:
    """The gradient times the inverse Hessian, as the last steps and their changes imply it."""
    if not history:
        return gradient / (float(np.linalg.norm(gradient)) or 1.0)
    result, shares = gradient.copy(), []
    for step, change, curvature in reversed(history):
        shares.append(_dot(step, result) / curvature)
        result -= shares[-1] * change
    _, change, curvature = history[-1]
    result *= curvature / _dot(change, change)
    for step, change, curvature in history:
        result += (shares.pop() - _dot(change, result) / curvature) * step
    return result


def _dot(a: Array, b: Array) -> float:
    return float(np.vdot(a, b))
