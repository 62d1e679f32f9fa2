"""Each shader against the reference, and against the integer arithmetic of the CPU's kernels."""

import tempfile
from typing import get_args

import numpy as np
import pytest

from convlet import ConvletError
from convlet.backends.gpu.compiler import compile_plan
from convlet.backends.gpu.program import GpuProgram
from convlet.graph import operators as ops
from tests.engine.test_random_graphs import grow
from tests.kernels import harness
from tests.kernels.harness import INT8, UINT8

pytestmark = pytest.mark.usefixtures("gpu")
TYPES = [(None, "int8"), (INT8, "int8"), (UINT8, "uint8")]
each_type = pytest.mark.parametrize(("quant", "weights"), TYPES, ids=["f32", "int8", "uint8"])


def on_gpu(graph):
    with tempfile.TemporaryFile() as file:
        compile_plan(graph, file)
        return GpuProgram.open(file.fileno())


class Case(harness.Case):
    def execute(self, graph, choose, threads):
        program = on_gpu(graph)
        first, again = (program.run(self.values).outputs[0] for _ in range(2))
        np.testing.assert_array_equal(first, again)
        return program, first


@each_type
def test_pointwise_and_fully_connected_across_tile_edges(quant, weights):
    for pixels in (1, 3, 31, 32, 33):
        for inputs, outputs in ((1, 33), (31, 4), (32, 32), (33, 1), (70, 31)):
            case = Case((1, pixels, 1, inputs), quant)
            y = case.clamp(case.random_conv(case.x, outputs, weights=weights), -1, 2)
            plan = case.check(case.encoded(y))
            assert plan.layers[0].algorithm == ("gemv" if pixels == 1 else "gemm")


@each_type
@pytest.mark.parametrize(
    ("groups", "inputs", "outputs"), [(1, 3, 10), (2, 8, 12), (2, 8, 16), (9, 9, 9), (3, 3, 18)]
)
def test_any_convolution(quant, weights, groups, inputs, outputs):
    for kernel, stride, dilation in (((3, 3), (1, 1), (1, 1)), ((2, 5), (2, 3), (2, 1))):
        case = Case((1, 9, 11, inputs), quant)
        options = {
            "stride": stride,
            "dilation": dilation,
            "padding": (1, 2, 0, 3),
            "groups": groups,
        }
        case.check(case.encoded(case.random_conv(case.x, outputs, kernel, weights, **options)))


@pytest.mark.parametrize("quant", [None, INT8])
def test_layers_without_weights(quant):
    window = ops.Window((3, 2), (2, 1), padding=(3, 1, 1, 0))
    for apply in (
        lambda c: c.pool(c.x, "max", window),
        lambda c: c.pool(c.x, "average", window),
        lambda c: c.reduce(c.x, "mean", (1, 2)),
        lambda c: c.reduce(c.x, "max", (1,)),
        lambda c: c.reduce(c.x, "max", (2, 3)),
        lambda c: c.softmax(c.x),
        lambda c: c.layer_norm(c.x, 1e-5),
        lambda c: c.concat([c.x, c.take(c.x, 3, [2, 0]), c.x], 3),
        lambda c: c.pad(c.to_nchw(c.x), [(0, 0), (1, 2), (0, 1), (2, 0)], 0.5),
    ):
        case = Case((1, 4, 5, 261), quant)
        case.check(case.encoded(apply(case)))


@pytest.mark.parametrize("transpose_b", [False, True])
def test_products(transpose_b):
    for rows, depth, columns in ((1, 1, 1), (5, 7, 9), (8, 4, 3), (3, 33, 16)):
        case = Case((2, 1, rows, depth))
        b = case.normal(1, 3, *((columns, depth) if transpose_b else (depth, columns)))
        case.check(case.matmul(case.x, case.constant(b), transpose_b))


@pytest.mark.parametrize("bias", ["none", "masks", "computed"])
def test_attention(bias):
    case = Case((2, 5, 30))
    q, k, v = (case.take(case.x, 2, range(*ends)) for ends in ((0, 9), (9, 18), (18, 30)))
    biases = {
        "none": None,
        "masks": np.where(np.tri(5, 5, -1, bool), case.normal(2, 1, 5, 5), -np.inf),
        "computed": case.reshape(case.take(case.x, 2, range(5)), (2, 1, 5, 5)),
    }
    y = case.attention(q, k, v, 3, bias=biases[bias])
    case.check(case.layer_norm(y, 1e-5, -1, case.normal(12), case.normal(12)))


@pytest.mark.parametrize("quant", [None, INT8])
def test_windows_in_the_batch_axis(quant):
    for apply in (
        lambda c: c.random_conv(c.x, 5, (3, 2), stride=(2, 1), padding=(1, 1, 1, 0)),
        lambda c: c.random_conv(c.x, 6, (3, 3), padding=(1, 1, 1, 1), groups=6),
        lambda c: c.pool(c.x, "average", ops.Window((3, 3), padding=(1, 1, 1, 1))),
    ):
        case = Case((3, 5, 3, 6), quant)
        case.check(case.encoded(apply(case)))


@pytest.mark.parametrize("shape", [(7,), (1, 7), (3, 11, 7), (2, 1, 3, 2, 7)])
def test_a_dense_layer_of_any_rank(shape):
    case = Case(shape)
    case.check(case.binary("add", case.dense(case.x, case.normal(7, 7), case.normal(7)), case.x))


@pytest.mark.parametrize("kind", get_args(ops.UnaryKind))
def test_activations(kind):
    case = Case((3, 67))
    case.values = 5 * (np.abs(case.values) if kind in ("log", "sqrt") else case.values)
    case.check(case.unary(case.x, kind, 0.2, 0.5))


@pytest.mark.parametrize("kind", get_args(ops.BinaryKind))
def test_arithmetic(kind):
    for shape in ((1, 1, 1, 7), (1, 3, 5, 1), (1, 3, 1, 7), (1, 1, 1, 1)):
        case = Case((1, 3, 5, 7))
        other = np.rint(2 * np.abs(case.normal(*shape))) if kind == "pow" else case.normal(*shape)
        case.check(case.binary(kind, case.x, other))


@pytest.mark.parametrize("seed", range(15))
def test_a_random_graph(seed):
    case = Case((1, 3, 9, 10), seed=seed)
    values = [case.to_nhwc(case.x)]
    while len(values) < 12:
        if (value := grow(case, values)).shape[3] <= 300:
            values.append(value)
    case.check(values[-1], tolerance=1e-4)


def test_every_operator_without_a_shader_is_named():
    case = Case((1, 3, 3, 8))
    case.layer = "norm1"
    y = case.local_response_norm(case.x, ops.LocalResponseNorm(2, 2, 0.1, 0.75, 1))
    with pytest.raises(
        ConvletError, match=r"local_response_norm \(as in 'norm1'.*add of.*broadcast"
    ):
        case.check(case.binary("add", y, case.normal(2, 1, 3, 8)))
