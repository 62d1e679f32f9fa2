"""Runs an ONNX file in float64, with ONNX's own reference operators."""

import numpy as np
import onnx
from numpy.lib.stride_tricks import sliding_window_view
from onnx import numpy_helper
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun


class Conv(OpRun):
    """The reference's own takes minutes."""

    def _run(self, x, w, b=None, *, auto_pad, dilations, group, kernel_shape, pads, strides):
        assert auto_pad == "NOTSET" and set(dilations or [1]) == {1}
        (top, left, bottom, right), (down, across) = pads or [0] * 4, strides or [1, 1]
        x = np.pad(x, [(0, 0), (0, 0), (top, bottom), (left, right)])
        patches = sliding_window_view(x, w.shape[2:], (2, 3))[:, :, ::down, ::across]
        patches = patches.reshape(len(x), group, -1, *patches.shape[2:])
        filters = w.reshape(group, -1, *w.shape[1:])
        y = np.einsum("ngcyxij,gocij->ngoyx", patches, filters, optimize=True)
        y = y.reshape(len(x), len(w), *y.shape[3:])
        return (y if b is None else y + b[:, None, None],)


def run(path, x):
    model = onnx.load(path)
    attributes = [attribute for node in model.graph.node for attribute in node.attribute]
    for tensor in [*model.graph.initializer, *(a.t for a in attributes if a.HasField("t"))]:
        if tensor.data_type == onnx.TensorProto.FLOAT:
            wide = numpy_helper.to_array(tensor).astype(np.float64)
            tensor.CopyFrom(numpy_helper.from_array(wide, tensor.name))
    for cast in (a for a in attributes if (a.name, a.i) == ("to", onnx.TensorProto.FLOAT)):
        cast.i = onnx.TensorProto.DOUBLE
    feeds = {model.graph.input[0].name: x.astype(np.float64)}
    with np.errstate(invalid="ignore"):  # a wholly masked row is NaN until its guard zeroes it
        y = ReferenceEvaluator(model, new_ops=[Conv]).run(None, feeds)[0]
    assert y.dtype == np.float64
    return y
