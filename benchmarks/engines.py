"""Each runtime behind one signature, set up for the lowest latency in the model's own precision."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

import convlet
from benchmarks import models
from convlet.graph import Array

Run: TypeAlias = Callable[[], Any]


def ours(path: Path, x: Array, threads: int) -> Run:
    model = convlet.load(path, threads=threads)
    return lambda: model.run(x)


def onnx_runtime(path: Path, x: Array, threads: int) -> Run:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    feed = {session.get_inputs()[0].name: x}
    return lambda: session.run(None, feed)[0]


def openvino(path: Path, x: Array, threads: int) -> Run:
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # keeps it from reporting
    import openvino

    core = openvino.Core()
    model = core.read_model(path)
    model.reshape(list(x.shape))
    settings = {
        "INFERENCE_NUM_THREADS": threads,
        "INFERENCE_PRECISION_HINT": "f32",
        "PERFORMANCE_HINT": "LATENCY",
    }
    request = core.compile_model(model, "CPU", settings).create_infer_request()
    request.set_input_tensor(openvino.Tensor(x))

    def run() -> Any:
        return request.infer(share_outputs=True)[0]

    return run


def ncnn(path: Path, x: Array, threads: int) -> Run:
    import ncnn

    param, net = models.as_ncnn(path, x.shape), ncnn.Net()
    net.opt.num_threads, net.opt.use_vulkan_compute = threads, False
    for option in ("fp16_packed", "fp16_storage", "fp16_arithmetic", "bf16_storage"):
        setattr(net.opt, f"use_{option}", False)
    if net.load_param(str(param)) or net.load_model(str(param.with_suffix(".bin"))):
        raise RuntimeError("did not load")

    def run() -> Any:
        with net.create_extractor() as extractor:
            extractor.input(net.input_names()[0], ncnn.Mat(x[0]))
            return np.array(extractor.extract(net.output_names()[0])[1])

    return run


def litert(path: Path, x: Array, threads: int) -> Run:
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(str(path), num_threads=threads)
    interpreter.allocate_tensors()
    source = interpreter.get_input_details()[0]["index"]
    result = interpreter.get_output_details()[0]["index"]

    def run() -> Any:
        interpreter.set_tensor(source, x)
        interpreter.invoke()
        return interpreter.get_tensor(result)

    return run


ENGINES = {
    "Convlet": ours,
    "ONNX Runtime": onnx_runtime,
    "OpenVINO": openvino,
    "ncnn": ncnn,
    "LiteRT": litert,
}


def able_to_run(path: Path, quantized: bool) -> list[str]:
    if path.suffix == ".tflite":
        return ["Convlet", "OpenVINO", "LiteRT"]
    return ["Convlet", "ONNX Runtime", "OpenVINO", *([] if quantized else ["ncnn"])]
