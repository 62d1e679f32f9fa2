"""The engine's operators on plain float32 arrays, without a model file. Images are NHWC."""

import functools
import math
from collections.abc import Callable, Sequence
from numbers import Integral

import numpy as np
from numpy.typing import ArrayLike

from convlet.backends.cpu.backend import CpuProgram
from convlet.backends.cpu.compiler import Chooser, compile_in_memory
from convlet.backends.cpu.scheduling.schedules import Schedule
from convlet.errors import ConvletError
from convlet.graph import Array, Builder, Shape, Value
from convlet.graph.operators import Padding, Pair, Window
from convlet.passes import optimize
from convlet.system.cores import usable_cores

__all__ = ["Conv2d", "FullyConnected", "max_pool", "softmax"]

_NEEDS = {
    "auto": "",
    "indirect": "",
    "im2col": "",
    "winograd": "a 3 x 3 kernel, stride 1, dilation 1 and one group",
    "fft": "a kernel larger than 1 x 1 and smaller than 256, stride 1 and one group",
}
_ROWS_AT_ONCE = 48  # of a batch through FullyConnected


class Conv2d:
    """A convolution with OHWI weights. It packs them once for each size of image that it meets.

    `stride` and `dilation` are a number or (rows, columns). `padding` may also be
    (top, left, bottom, right). `algorithm` is "auto", "indirect", "im2col", "winograd" or "fft".
    """

    def __init__(
        self,
        weights: ArrayLike,
        bias: ArrayLike | None = None,
        *,
        stride: int | Sequence[int] = 1,
        padding: int | Sequence[int] = 0,
        dilation: int | Sequence[int] = 1,
        groups: int = 1,
        algorithm: str = "auto",
        threads: int | None = None,
    ) -> None:
        kernel = _floats("weights", weights, 4, "OHWI").copy()
        biases = None if bias is None else _floats("bias", bias, 1, "one per output").copy()
        window = _window(kernel.shape[1:3], stride, padding, dilation)
        (groups,) = _integers("groups", groups, 1, (1,))
        self._threads = _threads(threads)
        _check_algorithm(algorithm, window, groups)

        def build(g: Builder, x: Value) -> Value:
            return g.conv(x, kernel, biases, window.stride, window.padding, window.dilation, groups)

        def choose(_: str, schedules: list[Schedule]) -> Schedule:
            # For a 1 x 1 kernel the two GEMM algorithms are one and the same.
            return next(s for s in schedules if s.algorithm in (algorithm, "gemm", "gemv"))

        self._program = _by_shape(build, None if algorithm == "auto" else choose)
        trial = Builder()  # finds a wrong bias or group count now, not at the first call
        build(trial, trial.input("x", (1, *window.span, kernel.shape[3] * groups)))

    def __call__(self, x: ArrayLike) -> Array:
        images = _floats("the input", x, 4, "NHWC")
        return _run(self._program(images.shape[1:]), images, self._threads)


class FullyConnected:
    """x @ weights.T + bias along the last axis, with weights of shape (outputs, inputs)."""

    def __init__(
        self, weights: ArrayLike, bias: ArrayLike | None = None, *, threads: int | None = None
    ) -> None:
        matrix = _floats("weights", weights, 2, "outputs, inputs")
        self._outputs, self._inputs = matrix.shape
        self._conv = Conv2d(matrix[:, None, None], bias, threads=threads)

    def __call__(self, x: ArrayLike) -> Array:
        array = _floats("the input", x)
        if array.shape[-1:] != (self._inputs,):
            raise ConvletError(f"the input has shape {array.shape}, not (..., {self._inputs})")
        rows = array.reshape(-1, self._inputs)
        count, block = len(rows), _ROWS_AT_ONCE if len(rows) > 4 else 1
        blocks = np.pad(rows, ((0, -count % block), (0, 0))).reshape(-1, block, 1, self._inputs)
        result = self._conv(blocks).reshape(-1, self._outputs)[:count]
        return result.reshape(*array.shape[:-1], self._outputs)


def max_pool(
    x: ArrayLike,
    kernel: int | Sequence[int],
    *,
    stride: int | Sequence[int] | None = None,
    padding: int | Sequence[int] = 0,
    threads: int | None = None,
) -> Array:
    """Max pooling that ignores the padding. The stride defaults to the kernel's size."""
    images = _floats("the input", x, 4, "NHWC")
    window = _window(kernel, kernel if stride is None else stride, padding, 1)
    return _run(_pool_program(window, images.shape[1:]), images, _threads(threads))


def softmax(x: ArrayLike, axis: int = -1, *, threads: int | None = None) -> Array:
    array = _floats("the input", x)
    if not isinstance(axis, Integral) or not -array.ndim <= axis < array.ndim:
        raise ConvletError(f"an array of shape {array.shape} has no axis {axis!r}")
    if not array.size:
        return array.copy()
    moved = np.moveaxis(array, axis, -1)
    program = _softmax_program((math.prod(moved.shape[:-1]), moved.shape[-1]))
    result = _run(program, moved.reshape(program.plan.input.shape), _threads(threads))
    return np.moveaxis(result.reshape(moved.shape), -1, axis)


def _by_shape(
    build: Callable[[Builder, Value], Value], choose: Chooser | None = None
) -> Callable[[Shape], CpuProgram]:
    """Compiles `build` for an image's shape, and remembers the last few."""

    @functools.lru_cache(maxsize=8)
    def program(shape: Shape) -> CpuProgram:
        builder = Builder()
        graph = builder.finish({"y": build(builder, builder.input("x", (1, *shape)))})
        return CpuProgram(compile_in_memory(optimize(graph), choose, 1 << 62 if choose else None))

    return program


_softmax_program = _by_shape(Builder.softmax)


@functools.lru_cache(maxsize=32)
def _pool_program(window: Window, shape: Shape) -> CpuProgram:
    return _by_shape(lambda g, x: g.pool(x, "max", window))(shape)


def _run(program: CpuProgram, images: Array, threads: int) -> Array:
    if len(images) == 1:
        return program.run(images, threads).outputs[0]
    result = np.empty((len(images), *program.plan.outputs[0].shape[1:]), np.float32)
    for first in range(0, len(images), program.group):
        group = [image[None] for image in images[first : first + program.group]]
        for index, each in enumerate(program.run_many(group, threads), first):
            result[index] = each.outputs[0][0]
    return result


def _check_algorithm(algorithm: str, window: Window, groups: int) -> None:
    if not isinstance(algorithm, str) or algorithm not in _NEEDS:
        raise ConvletError(f"there is no algorithm {algorithm!r}. Use {', '.join(_NEEDS)}.")
    plain = window.stride == (1, 1) and groups == 1
    fits = {
        "winograd": plain and window.kernel == window.span == (3, 3),
        "fft": plain and 1 < max(window.span) < 256,
    }
    if not fits.get(algorithm, True):
        raise ConvletError(
            f"{algorithm} needs {_NEEDS[algorithm]}. This layer has kernel {window.kernel}, "
            f"stride {window.stride}, dilation {window.dilation} and {groups} group(s)."
        )


def _floats(name: str, value: ArrayLike, rank: int | None = None, axes: str = "") -> Array:
    try:
        array = np.asarray(value).astype(np.float32, casting="same_kind", copy=False)
    except (TypeError, ValueError) as error:
        raise ConvletError(f"{name} is not an array of numbers: {error}") from None
    if rank is not None and array.ndim != rank:
        raise ConvletError(f"{name} must have {rank} axes ({axes}), not shape {array.shape}")
    return array


def _integers(name: str, value: object, least: int, counts: tuple[int, ...]) -> list[int]:
    items = list(value) if isinstance(value, Sequence) else [value]
    numbers = [int(n) for n in items if isinstance(n, Integral) and int(n) >= least]
    if len(numbers) != len(items) or len(numbers) not in counts:
        many = " or ".join(map(str, counts))
        raise ConvletError(f"{name} must be {many} whole number(s) from {least} up, not {value!r}")
    return numbers


def _window(kernel: object, stride: object, padding: object, dilation: object) -> Window:
    def pair(name: str, value: object) -> Pair:
        numbers = _integers(name, value, 1, (1, 2))
        return numbers[0], numbers[-1]

    top, left, bottom, right = (_integers("padding", padding, 0, (1, 2, 4)) * 4)[:4]
    sides: Padding = (top, left, bottom, right)
    return Window(pair("kernel", kernel), pair("stride", stride), pair("dilation", dilation), sides)


def _threads(threads: int | None) -> int:
    return usable_cores() if threads is None else _integers("threads", threads, 1, (1,))[0]
