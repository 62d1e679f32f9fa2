"""Each pass leaves the answer as it was, and the graph as small as it should be."""

import numpy as np
import pytest

from convlet import ConvletError
from convlet.graph import Quant, reference
from convlet.graph import operators as ops
from convlet.passes import optimize
from tests.data import assert_close
from tests.kernels.harness import UINT8, Case


def kinds_after(case, y):
    graph = case.finish({"y": y})
    (expected,) = reference.run(graph, case.values)
    graph = optimize(graph)
    assert_close(reference.run(graph, case.values)[0], expected, 1e-5)
    return [node.kind for node in graph.nodes if node.kind != "reshape"]


def image(channels=6, quant=None):
    return Case((1, 5, 7, channels), quant)


def test_a_residual_block_is_one_node_for_each_convolution():
    g = image()
    y = g.pad(g.x, [(0, 0), (1, 1), (1, 1), (0, 0)])
    y = g.binary("sub", g.binary("div", g.random_conv(y, 6, (3, 3)), g.normal(6)), g.normal(6))
    y = g.binary("add", g.x, g.random_conv(g.clamp(g.clamp(y, 0), -1, 0.5), 6))
    assert kinds_after(g, g.clamp(y, 0)) == ["conv", "conv"]


def test_a_shift_does_not_fold_into_a_convolution_that_pads():
    for padding, kinds in (((0,) * 4, ["conv"]), ((1,) * 4, ["add", "conv"])):
        g = image()
        y = g.binary("mul", g.binary("add", g.x, g.normal(6)), g.normal(6))
        assert kinds_after(g, g.random_conv(y, 4, (3, 3), padding=padding)) == kinds


def test_zeros_fold_into_max_pooling_only_after_a_relu():
    for low, kinds in ((0, ["clamp", "max_pool"]), (-1, ["clamp", "pad", "max_pool"])):
        g = image()
        y = g.pad(g.clamp(g.x, low), [(0, 0), (3, 1), (1, 1), (0, 0)])
        assert kinds_after(g, g.pool(y, "max", ops.Window((2, 2)))) == kinds


def test_a_tensor_that_is_read_twice_is_not_fused_away():
    g = image()
    y = g.random_conv(g.x, 6)
    assert kinds_after(g, g.binary("mul", g.clamp(y, 0), y)) == ["conv", "clamp", "mul"]


def _relu6(g):
    return g.clamp(g.binary("add", g.x, 3), 0, 6)


def _gelu(g):
    term = g.binary("add", g.unary(g.binary("div", g.x, 2**0.5), "erf"), 1)
    return g.binary("mul", g.binary("mul", g.x, term), 0.5)


def _layer_norm(g):
    centred = g.binary("sub", g.x, g.reduce(g.x, "mean", [3]))
    variance = g.reduce(g.binary("pow", centred, 2), "mean", [3])
    return g.binary("div", centred, g.unary(g.binary("add", variance, 1e-5), "sqrt"))


@pytest.mark.parametrize(
    ("kind", "spell"),
    [
        ("silu", lambda g: g.binary("mul", g.unary(g.x, "sigmoid"), g.x)),
        ("hard_swish", lambda g: g.binary("mul", g.x, g.unary(g.x, "hard_sigmoid", 1 / 6, 0.5))),
        ("hard_swish", lambda g: g.binary("div", g.binary("mul", g.x, _relu6(g)), 6)),
        ("hard_swish", lambda g: g.binary("mul", g.x, g.binary("mul", _relu6(g), 1 / 6))),
        ("gelu", _gelu),
        ("layer_norm", _layer_norm),
    ],
)
def test_spelled_out_functions_are_recognised(kind, spell):
    g = image()
    assert kinds_after(g, spell(g)) == [kind]


def test_a_near_miss_is_not_recognised():
    g = image()
    y = g.binary("mul", g.x, g.unary(g.x, "hard_sigmoid", 0.2, 0.5))
    assert kinds_after(g, y) == ["hard_sigmoid", "mul"]


def test_flattening_nchw_folds_into_the_weights():
    g = image()
    y = g.dense(g.reshape(g.to_nchw(g.x), (1, 210)), g.normal(4, 210))
    assert kinds_after(g, g.clamp(g.binary("add", y, g.normal(4)), 0)) == ["fully_connected"]


def test_a_channel_shuffle_folds_into_the_weights():
    g = image()
    y = g.transpose(g.reshape(g.to_nchw(g.x), (1, 2, 3, 5, 7)), (0, 2, 1, 3, 4))
    assert kinds_after(g, g.random_conv(g.to_nhwc(g.reshape(y, (1, 6, 5, 7))), 4)) == ["conv"]


def test_a_quantised_model_stays_in_bytes():
    g = image(quant=UINT8)
    y = g.convert(g.encoded(g.clamp(g.random_conv(g.x, 8), 0)), None)
    y = g.encoded(g.pool(g.pad(y, [(0, 0), (1, 1), (0, 0), (0, 0)]), "average", ops.Window((2, 2))))
    graph = optimize(g.finish({"y": y}))
    assert [(node.kind, node.output.dtype) for node in graph.nodes] == [
        ("conv", "uint8"),
        ("average_pool", "uint8"),
    ]


def test_a_bias_beyond_int32_runs_in_floats():
    g = image(quant=Quant(1e-6, 0))
    weights = ops.Weights(g.bytes((3, 1, 1, 6), "int8"), np.full(3, 1e-6))
    assert kinds_after(g, g.conv(g.x, weights, np.ones(3))) == ["convert", "conv"]


def test_a_wanted_tensor_is_a_barrier_to_fusion():
    g = image()
    before = g.random_conv(g.x, 4)
    graph = g.finish({"y": g.clamp(before, 0)}, {"before": g.to_nchw(before)})
    expected = reference.evaluate(graph, g.values)[before.tensor].transpose(0, 3, 1, 2)
    outputs = reference.run(optimize(graph, ["before", "y"]), g.values)
    assert_close(outputs[0], expected, 0)
    assert outputs[0].min() < 0 == outputs[1].min()


def test_an_unknown_name_suggests_known_ones():
    g = image()
    with pytest.raises(ConvletError, match=r"no tensor named 'pool'.*'pool5'"):
        optimize(g.finish({"pool5": g.x}), ["pool"])


def test_a_constant_output_keeps_its_encoding():
    g = image()
    g.check(g.reshape(g.convert(g.constant(np.array([[0.5, 1.0]])), UINT8), (2, 1)))


def test_a_shortcut_folds_into_a_depthwise_filter():
    for padding, kinds in (((1, 1, 1, 1), ["depthwise"]), ((2, 1, 0, 1), ["depthwise", "add"])):
        g = image()
        y = g.random_conv(g.x, 6, (3, 3), padding=padding, groups=6)
        assert kinds_after(g, g.binary("add", g.x, y)) == kinds


def test_a_norm_keeps_only_the_scale_that_no_layer_takes():
    g = Case((2, 5, 6))
    x = g.layer_norm(g.x, 1e-5, -1, g.normal(6), g.normal(6))
    y = g.layer_norm(x, 1e-5, -1, g.normal(6), g.normal(6))
    y = g.binary("mul", g.dense(g.reshape(y, (10, 6)), g.normal(6, 6)), g.normal(6))
    y = g.binary("add", x, g.reshape(y, x.shape))
    assert kinds_after(g, y) == ["layer_norm", "layer_norm", "conv"]


def _mlp(g, x):
    hidden = g.unary(g.dense(g.layer_norm(x, 1e-5), g.normal(12, 6)), "gelu")
    return g.binary("add", x, g.dense(hidden, g.normal(6, 12)))


def _attended(g, x):
    q, k, v = (g.dense(x, g.normal(6, 6) / 3) for _ in range(3))
    return g.dense(g.attention(q, k, v, 2), g.normal(6, 6))


def test_the_last_block_computes_only_the_class_token():
    g = Case((1, 9, 6))
    y = g.take(_mlp(g, g.binary("add", g.x, _attended(g, g.x))), 1, [0])
    assert kinds_after(g, y)[-5:] == [
        *("attention", "fully_connected", "layer_norm", "fully_connected", "fully_connected")
    ]


def test_shifted_windows_take_one_copy_for_each_block():
    def rolled(x, shift):
        return g.concat([g.take(x, 1, range(shift, 4)), g.take(x, 1, range(shift))], 1)

    def swapped(x, shape):
        return g.reshape(g.transpose(g.reshape(x, (2, 2, 2, 2, 6)), (0, 2, 1, 3, 4)), shape)

    g = Case((1, 4, 4, 6))
    x = g.x
    for shift in (1, 2, 3):
        y = _attended(g, swapped(rolled(g.layer_norm(x, 1e-5), shift), (4, 4, 6)))
        x = _mlp(g, g.binary("add", x, rolled(swapped(y, x.shape), 4 - shift)))
    kinds = kinds_after(g, x)
    assert "add" not in kinds
    assert sum(map(kinds.count, ("take", "transpose", "concat"))) == 3 * 3 + 4  # with q, k and v


@pytest.mark.parametrize("seed", range(150))
def test_random_moves_among_layers_keep_the_answer(seed):
    g = Case((2, 3, 4, 6), seed=seed)
    values, pick = [g.x], g.random.integers

    def step(x):
        axis, same = pick(x.rank), [v for v in values if v.shape == x.shape]
        order, other = g.random.permutation(x.shape[axis]).tolist(), same[pick(len(same))]
        return [
            lambda: g.transpose(x, g.random.permutation(x.rank)),
            lambda: g.reshape(x, g.random.permutation(x.shape)),
            lambda: g.reshape(x, (x.shape[0] * x.shape[1], 1, *x.shape[2:])),
            lambda: g.take(x, axis, order),
            lambda: g.take(x, axis, order[: pick(len(order)) + 1]),
            lambda: g.concat([x, other], axis),
            lambda: g.binary("add", x, other),
            lambda: g.binary("add", g.take(x, axis, order), other),
            lambda: g.binary("mul", x, g.normal(*x.shape[axis:])),
            lambda: g.dense(x, g.normal(x.shape[-1], x.shape[-1])),
            lambda: g.layer_norm(x, 0.1),
            lambda: g.unary(x, "tanh"),
        ][pick(12)]()

    for _ in range(14):
        values.append(step(values[-1]))
    kinds_after(g, values[-1])
