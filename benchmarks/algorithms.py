"""Times every convolution algorithm on the layers that the literature measures, on one thread.

The "plain loop" is the textbook C of plain_loop.c at -O2, the baseline of published speed-ups.
"""

import ctypes
import subprocess
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks import models
from benchmarks.timing import in_turns, print_header, print_row
from convlet.backends.cpu.compiler import compile_in_memory
from convlet.backends.cpu.context import Context
from convlet.backends.cpu.plan import Plan
from convlet.backends.cpu.scheduling.schedules import Schedule
from convlet.graph import Array, Builder
from convlet.system.text import plain_number


class Layer(NamedTuple):
    size: int
    inputs: int
    outputs: int
    kernel: int
    padding: int
    plain_loop: bool = False


LAYERS = {
    "AlexNet conv2": Layer(27, 64, 192, 5, 2),
    "AlexNet conv3": Layer(13, 192, 384, 3, 1),
    "AlexNet conv4": Layer(13, 384, 256, 3, 1),
    "AlexNet conv5": Layer(13, 256, 256, 3, 1),
    "VGG-A conv1": Layer(224, 3, 64, 3, 1),
    "VGG-A conv2": Layer(112, 64, 128, 3, 1),
    "VGG-A conv3.1": Layer(56, 128, 256, 3, 1),
    "VGG-A conv3.2": Layer(56, 256, 256, 3, 1),
    "VGG-A conv4.1": Layer(28, 256, 512, 3, 1),
    "VGG-A conv4.2": Layer(28, 512, 512, 3, 1),
    "VGG-A conv5": Layer(14, 512, 512, 3, 1),
    "OverFeat conv2": Layer(24, 96, 256, 5, 0),
    "OverFeat conv3": Layer(12, 256, 512, 3, 1),
    "OverFeat conv4": Layer(12, 512, 1024, 3, 1),
    "OverFeat conv5": Layer(12, 1024, 1024, 3, 1),
    "ResNet-20 stage 1": Layer(32, 16, 16, 3, 1),
    "ResNet-20 stage 2": Layer(16, 32, 32, 3, 1),
    "ResNet-20 stage 3": Layer(8, 64, 64, 3, 1),
    "7x7, 64 to 64, 56": Layer(56, 64, 64, 7, 3),
    "8x8, 1 to 1, 224": Layer(224, 1, 1, 8, 0, plain_loop=True),
    "3x3, 128 to 128, 28": Layer(28, 128, 128, 3, 1, plain_loop=True),
}
FORMS = ("indirect", "im2col", "F(2,3)", "F(4,3)", "F(6,3)", "fft 8x8", "fft 16x16", "fft 32x32")
_MAX_GROWTH = 512 << 20


def plan_for(layer: Layer, weights: Array, form: str) -> Plan | None:
    """The cheapest schedule of one form, if the layer has any."""

    def choose(_: str, schedules: list[Schedule]) -> Schedule:
        return next(schedule for schedule in schedules if form in str(schedule))

    g = Builder()
    x = g.input("x", (1, layer.size, layer.size, layer.inputs))
    pad = layer.padding
    graph = g.finish({"y": g.conv(x, weights, padding=(pad, pad, pad, pad))})
    try:
        return compile_in_memory(graph, choose, _MAX_GROWTH)
    except StopIteration:
        return None


def plain_loop(layer: Layer, weights: Array) -> Callable[[Array], Array]:
    library, source = models.FOLDER / "plain_loop.so", Path(__file__).with_name("plain_loop.c")
    library.parent.mkdir(parents=True, exist_ok=True)
    if not library.exists():
        subprocess.run(["cc", "-O2", "-shared", "-fPIC", source, "-o", library], check=True)
    convolve, size = ctypes.CDLL(str(library)).convolve, layer.size + 2 * layer.padding

    def run(image: Array) -> Array:
        x = np.pad(image[0], [(layer.padding,) * 2] * 2 + [(0, 0)])
        y = np.empty((1, *[size - layer.kernel + 1] * 2, layer.outputs), np.float32)
        convolve(
            x.ctypes, weights.ctypes, y.ctypes, size, layer.inputs, layer.outputs, layer.kernel
        )
        return y

    return run


def measure(name: str, layer: Layer) -> None:
    random, context = np.random.default_rng(0), Context()
    shape = (layer.outputs, layer.kernel, layer.kernel, layer.inputs)
    weights = random.standard_normal(shape, np.float32)
    image = random.standard_normal((1, *[layer.size] * 2, layer.inputs), np.float32)
    plans = {form: plan for form in FORMS if (plan := plan_for(layer, weights, form))}
    runs: dict[str, Callable[[Array], Array]] = {
        form: partial(lambda plan, x: context.run(plan, x).outputs[0], plan)
        for form, plan in plans.items()
    }
    if layer.plain_loop:
        runs["plain loop"] = plain_loop(layer, weights)
    expected = runs["indirect"](image)
    for form, run in runs.items():
        assert np.abs(run(image) - expected).max() < 1e-4 * np.abs(expected).max(), form

    times = in_turns({form: partial(run, image) for form, run in runs.items()}, rounds=3, turn=0.03)
    cells = {form: plain_number(1e3 * seconds, 3) for form, seconds in times.items()}
    for form, plan in plans.items():
        cells[form] += f" ({plan.layers[0].multiplies / 1e6:.1f})".replace(".0)", ")")
    print_row(name, *(cells.get(form, "") for form in (*FORMS, "plain loop")))


def main() -> None:
    print("Milliseconds, and (millions of multiplies)\n")
    print_header("Layer", *FORMS, "plain loop")
    for name, layer in LAYERS.items():
        measure(name, layer)


if __name__ == "__main__":
    main()
