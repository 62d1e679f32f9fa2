"""Runs inside qemu: one warm inference between two calls of getppid(), which the plugins watch.

guest.py ENGINE MODEL RESULT.npz
"""

import os
import re
import sys
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

Array: TypeAlias = NDArray[Any]
Loaded: TypeAlias = tuple[Array, Callable[[], Array]]  # the input, and a warmed-up function


def pixels(shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    values = np.random.RandomState(0).uniform(0, 1, shape)
    return (values * 4 - 2 if np.dtype(dtype).kind == "f" else values * 127).astype(dtype)


def load_convlet(path: str, variant: str) -> Loaded:
    """The kernels keep no state, so the warm-up run skips them, which halves the emulation."""
    import convlet
    from convlet.system import native

    real = native.lib
    native.lib = SimpleNamespace(
        kept_open=real, **{name: getattr(real, name) for name in dir(real)}
    )
    options: dict[str, Any] = {"precision": variant} if variant else {}
    model = convlet.load(path, threads=1, **options)
    x = pixels(model.input_shape, model.input_dtype)
    native.lib.convlet_run = lambda *arguments: 0
    model.run(x)
    native.lib.convlet_run = real.convlet_run
    return x, lambda: model.run(x)


def load_ncnn(path: str, variant: str) -> Loaded:
    """The graphs of ncnn's own benchmark have no weights, and name their input's size."""
    import ncnn

    size = re.search(r"^Input .* 0=(\d+)", Path(path).read_text(), re.MULTILINE)
    side, weights = int(size[1]) if size else 224, Path(path).with_suffix(".bin")
    net, x = ncnn.Net(), pixels((3, side, side), np.float32)
    net.opt.num_threads, net.opt.use_vulkan_compute = 1, False
    if variant == "f32":
        for option in ("fp16_packed", "fp16_storage", "fp16_arithmetic", "bf16_storage"):
            setattr(net.opt, f"use_{option}", False)
    reader = str(weights) if weights.exists() else ncnn.DataReaderFromEmpty()
    if net.load_param(path) or net.load_model(reader):
        sys.exit(f"ncnn cannot load {path}")

    def run() -> Array:
        extractor = net.create_extractor()
        extractor.input(net.input_names()[0], ncnn.Mat(x))
        status, output = extractor.extract(net.output_names()[0])
        if status:
            sys.exit(f"ncnn gave status {status}")
        return np.array(output)

    run()
    return x[None], run


def load_litert(path: str, variant: str) -> Loaded:
    from ai_edge_litert.interpreter import Interpreter

    net = Interpreter(path, num_threads=1)
    net.allocate_tensors()
    source, sink = net.get_input_details()[0], net.get_output_details()[0]
    x = pixels(source["shape"], source["dtype"])

    def run() -> Any:
        net.set_tensor(source["index"], x)
        net.invoke()
        return net.get_tensor(sink["index"])

    run()
    return x, run


def library_address() -> int:
    """Where libconvlet.so starts, or 0."""
    lines = Path("/proc/self/maps").read_text().splitlines()
    return min((int(line.split("-")[0], 16) for line in lines if "libconvlet" in line), default=0)


def main(engine: str, path: str, result: str) -> None:
    name, _, variant = engine.partition("-")
    loaders = {"convlet": load_convlet, "ncnn": load_ncnn, "litert": load_litert}
    x, run = loaders[name](path, variant)
    os.getppid()
    y = run()
    os.getppid()
    np.savez(result, input=x, output=y, library_address=library_address())
    os._exit(0)  # tidying up is slow under emulation


if __name__ == "__main__":
    main(*sys.argv[1:])
