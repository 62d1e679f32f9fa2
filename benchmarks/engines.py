"""Each runtime behind one signature, at its defaults except for the threads and the `f32` flag."""

import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

import convlet
from benchmarks import convert
from convlet.graph import Array

Run: TypeAlias = Callable[[], Any]


def ours(path: Path, x: Array, threads: int, **options: Any) -> Run:
    model = convlet.load(path, threads=threads, **options)
    return lambda: model.run(x)


def onnx_runtime(path: Path, x: Array, threads: int) -> Run:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    feed = {session.get_inputs()[0].name: x}
    return lambda: session.run(None, feed)[0]


def openvino(path: Path, x: Array, threads: int, f32: bool = False) -> Run:
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # keeps it from reporting
    import openvino

    core = openvino.Core()
    model = core.read_model(path)
    model.reshape(list(x.shape))
    settings: dict[str, object] = {"INFERENCE_NUM_THREADS": threads}
    if f32:
        settings["INFERENCE_PRECISION_HINT"] = "f32"
    request = core.compile_model(model, "CPU", settings).create_infer_request()
    request.set_input_tensor(openvino.Tensor(x))

    def run() -> Any:
        return request.infer(share_outputs=True)[0]

    return run


def ncnn(path: Path, x: Array, threads: int, f32: bool = False) -> Run:
    import ncnn

    param, net = convert.as_ncnn(path, x.shape), ncnn.Net()
    net.opt.num_threads, net.opt.use_vulkan_compute = threads, False
    if f32:
        for option in ("fp16_packed", "fp16_storage", "fp16_arithmetic", "bf16_storage"):
            setattr(net.opt, f"use_{option}", False)
    if net.load_param(str(param)) or net.load_model(str(param.with_suffix(".bin"))):
        raise RuntimeError("it cannot load what its converter wrote")

    def run() -> Any:
        with net.create_extractor() as extractor:
            extractor.input(net.input_names()[0], ncnn.Mat(x[0]))
            return np.array(extractor.extract(net.output_names()[0])[1])

    return run


def litert(path: Path, x: Array, threads: int) -> Run:
    from ai_edge_litert.interpreter import Interpreter

    if path.suffix == ".onnx":
        path, x = convert.as_tflite(path), np.ascontiguousarray(x.transpose(0, 2, 3, 1))
    interpreter = Interpreter(str(path), num_threads=threads)
    interpreter.allocate_tensors()
    source = interpreter.get_input_details()[0]["index"]
    result = interpreter.get_output_details()[0]["index"]

    def run() -> Any:
        interpreter.set_tensor(source, x)
        interpreter.invoke()
        return interpreter.get_tensor(result)

    return run


EXACT, FAST = "Convlet exact", "Convlet fast"
ENGINES: dict[str, Callable[[Path, Array, int], Run]] = {
    EXACT: ours,
    FAST: partial(ours, precision="fast"),
    "ONNX Runtime": onnx_runtime,
    "OpenVINO f32": partial(openvino, f32=True),
    "OpenVINO": openvino,
    "ncnn f32": partial(ncnn, f32=True),
    "ncnn": ncnn,
    "LiteRT": litert,
}
# ONNX Runtime and LiteRT compute in f32 by default, so one timing serves for both.
F32_PEERS = ("ONNX Runtime", "OpenVINO f32", "ncnn f32", "LiteRT")
DEFAULT_PEERS = ("ONNX Runtime", "OpenVINO", "ncnn", "LiteRT")


def able_to_run(path: Path, quantized: bool) -> list[str]:
    """The engines that take this file. Only float ONNX files are converted for a peer."""
    unable = set[str]()
    if path.suffix == ".tflite":
        unable |= {"ONNX Runtime", "ncnn f32", "ncnn"}
    elif quantized:
        unable |= {"ncnn f32", "ncnn", "LiteRT"}
    if quantized:
        unable.add(FAST)
    return [name for name in ENGINES if name not in unable]
