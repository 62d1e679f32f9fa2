"""Each format's own runtime, in float32 and on one thread."""

import cv2
import ncnn
import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType


def noise(*shape, dtype=np.float32):
    """A seeded input: standard normal, or every value of an integer type."""
    random = np.random.default_rng(shape)
    if np.issubdtype(dtype, np.integer):
        return random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max + 1, shape, dtype)
    return random.standard_normal(shape).astype(dtype)


class LiteRT:
    """With `reference`, its plain kernels, and every tensor is kept."""

    def __init__(self, path, reference=True):
        self.interpreter = Interpreter(
            str(path),
            num_threads=1,
            experimental_op_resolver_type=OpResolverType["BUILTIN_REF" if reference else "AUTO"],
            experimental_preserve_all_tensors=reference,
        )
        self.interpreter.allocate_tensors()
        self.input = self.interpreter.get_input_details()[0]

    def noise(self):
        return noise(*self.input["shape"], dtype=self.input["dtype"])

    def run(self, x):
        self.interpreter.set_tensor(self.input["index"], x)
        self.interpreter.invoke()
        return self.interpreter.get_tensor(self.interpreter.get_output_details()[0]["index"])


def run_opencv(prototxt, caffemodel, x, *layers):
    """The last layer's output, or a list of those named."""
    cv2.setNumThreads(1)
    net = cv2.dnn.readNetFromCaffe(str(prototxt), str(caffemodel))
    net.enableWinograd(False)
    net.setInput(x)
    return net.forward(list(layers)) if layers else net.forward()


def run_ncnn(param, weights, x, *blobs):
    """The blobs named, each with a batch axis."""
    net = ncnn.Net()
    net.opt.num_threads = 1
    for shortcut in ("fp16_packed", "fp16_storage", "fp16_arithmetic", "bf16_storage"):
        setattr(net.opt, f"use_{shortcut}", False)
    net.opt.use_winograd_convolution = False
    assert net.load_param(str(param)) == 0
    assert net.load_model(str(weights)) == 0
    with net.create_extractor() as extractor:
        extractor.set_light_mode(False)
        extractor.input(net.input_names()[0], ncnn.Mat(x[0]).clone())
        results = [extractor.extract(blob) for blob in blobs]
        assert all(status == 0 for status, _ in results)
        return [np.array(blob)[None] for _, blob in results]
