"""TFLite's operators against LiteRT's reference kernels, in small models written here."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as s

import convlet
from convlet import formats
from tests.data import assert_close
from tests.formats.peers import LiteRT, noise
from tests.formats.small import TFLiteModel

SAME, VALID = s.Padding.SAME, s.Padding.VALID
SHAPE = (1, 10, 12, 8)
X = 0  # the input tensor
PADS = [[0, 0], [1, 2], [2, 1], [0, 0]]


def conv(padding=SAME, stride=(1, 1), dilation=(1, 1), activation=0, kind=s.Conv2DOptionsT, **more):
    return kind(
        padding=padding,
        strideH=stride[0],
        strideW=stride[1],
        dilationHFactor=dilation[0],
        dilationWFactor=dilation[1],
        fusedActivationFunction=activation,
        **more,
    )


def depthwise(multiplier, **settings):
    return conv(kind=s.DepthwiseConv2DOptionsT, depthMultiplier=multiplier, **settings)


def pool(padding, kernel, stride):
    return s.Pool2DOptionsT(padding, stride[1], stride[0], kernel[1], kernel[0])


def scalar(number):
    return np.array(number, np.int32)


# Operator, inputs, options.
CASES = {
    "same padding, even size, unequal strides": (
        "CONV_2D", [X, noise(5, 3, 3, 8), noise(5)], conv(stride=(2, 3))
    ),
    "even kernel, dilated": (
        "CONV_2D", [X, noise(5, 2, 4, 8), noise(5)], conv(dilation=(3, 2), activation=3)
    ),
    "valid padding": ("CONV_2D", [X, noise(5, 3, 1, 8), noise(5)], conv(VALID, activation=2)),
    "8 to 12 channels in 2 groups": ("CONV_2D", [X, noise(12, 3, 3, 4), noise(12)], conv()),
    "depth multiplier 6": (
        "DEPTHWISE_CONV_2D", [X, noise(1, 3, 3, 48), noise(48)], depthwise(6, stride=(2, 2))
    ),
    "average, same": ("AVERAGE_POOL_2D", [X], pool(SAME, (3, 4), (2, 3))),
    "maximum, same": ("MAX_POOL_2D", [X], pool(SAME, (3, 3), (2, 1))),
    "flattened map": ("FULLY_CONNECTED", [X, noise(7, 960), -1], s.FullyConnectedOptionsT(1)),
    "dense on pixels": (
        "FULLY_CONNECTED", [X, noise(7, 8), noise(7)], s.FullyConnectedOptionsT(keepNumDims=True)
    ),
    "matrix product": ("BATCH_MATMUL", [X, noise(8, 5)], s.BatchMatMulOptionsT()),
    "add with relu": ("ADD", [X, noise(8)], s.AddOptionsT(1)),
    "constant first": ("SUB", [noise(12, 1), X], s.SubOptionsT()),
    "mul": ("MUL", [X, X], s.MulOptionsT()),
    "div": ("DIV", [X, noise(8) + 5], s.DivOptionsT()),
    "maximum": ("MAXIMUM", [X, noise(8)], None),
    "minimum": ("MINIMUM", [X, noise(8)], None),
    "pow": ("POW", [X, np.float32([3])], None),
    "prelu": ("PRELU", [X, noise(1, 1, 8)], None),
    "add_n": ("ADD_N", [X, X, X], None),
    "squared difference": ("SQUARED_DIFFERENCE", [X, noise(8)], None),
    "leaky relu": ("LEAKY_RELU", [X], s.LeakyReluOptionsT(0.3)),
    "gelu": ("GELU", [X], s.GeluOptionsT(False)),
    "gelu by tanh": ("GELU", [X], s.GeluOptionsT(True)),
    "softmax with beta": ("SOFTMAX", [X], s.SoftmaxOptionsT(0.5)),
    "l2": ("L2_NORMALIZATION", [X], s.L2NormOptionsT()),
    "mean": ("MEAN", [X, [1, 2]], s.ReducerOptionsT(False)),
    "sum": ("SUM", [X, [-1, 1]], s.ReducerOptionsT(True)),
    "largest": ("REDUCE_MAX", [X, scalar(2)], s.ReducerOptionsT(False)),
    "reshape": ("RESHAPE", [X, [-1, 30, 32]], None),
    "reshape by option": ("RESHAPE", [X], s.ReshapeOptionsT([1, -1])),
    "expand": ("EXPAND_DIMS", [X, scalar(-1)], None),
    "transpose": ("TRANSPOSE", [X, [0, 3, 1, 2]], None),
    "concatenate": ("CONCATENATION", [X, noise(1, 10, 12, 3), X], s.ConcatenationOptionsT(-1)),
    "pack": ("PACK", [X, X], s.PackOptionsT(2, 3)),
    "gather": ("GATHER", [X, [[7, 0], [2, 2]]], s.GatherOptionsT(3)),
    "slice": ("SLICE", [X, [0, 2, 1, 4], [1, -1, 5, 3]], None),
    "strided slice": (
        "STRIDED_SLICE",
        [X, [0, 8, -3, 1], [0, 1, 0, 0], [1, -2, 1, 3]],
        s.StridedSliceOptionsT(beginMask=1, endMask=9, shrinkAxisMask=4),
    ),
    "ellipsis": (
        "STRIDED_SLICE",
        [X, [0, 2, 0], [0, 5, 0], [1, 1, 1]],
        s.StridedSliceOptionsT(ellipsisMask=1, newAxisMask=4),
    ),
    "pad with a value": ("PADV2", [X, PADS, np.float32(-3)], None),
    "reflect": ("MIRROR_PAD", [X, PADS], s.MirrorPadOptionsT(0)),
    "symmetric": ("MIRROR_PAD", [X, PADS], s.MirrorPadOptionsT(1)),
    "space to depth": ("SPACE_TO_DEPTH", [X], s.SpaceToDepthOptionsT(2)),
    "broadcast": ("BROADCAST_TO", [X, [1, 3, 10, 12, 8]], None),
    **{
        f"{kind} {corners=} {centred=}": (
            kind, [X, [17, 5]], options(alignCorners=corners, halfPixelCenters=centred)
        )
        for kind, options in (
            ("RESIZE_BILINEAR", s.ResizeBilinearOptionsT),
            ("RESIZE_NEAREST_NEIGHBOR", s.ResizeNearestNeighborOptionsT),
        )
        for corners, centred in ((False, False), (True, False), (False, True))
    },
    **{
        kind: (kind, [X], None)
        for kind in (
            *("ABS", "ELU", "EXP", "HARD_SWISH", "LOGISTIC", "LOG_SOFTMAX", "NEG", "RELU", "RELU6"),
            *("RELU_0_TO_1", "RELU_N1_TO_1", "SQUARE", "TANH"),
        )
    },
}  # fmt: skip


def check(model, folder, x=None):
    path = model.save(folder)
    peer = LiteRT(path)
    x = peer.noise() if x is None else x
    actual, expected = convlet.load(path).run(x), peer.run(x)
    assert actual.dtype == expected.dtype
    if actual.dtype == np.float32:
        assert_close(actual, expected)
    else:
        assert len(np.unique(expected)) > 2, "the case saturates, and so tests nothing"
        np.testing.assert_allclose(actual.astype(int), expected.astype(int), rtol=0, atol=1)


@pytest.mark.parametrize("case", CASES)
def test_operator(case, tmp_path):
    kind, inputs, options = CASES[case]
    model = TFLiteModel(SHAPE)
    model.add(kind, *inputs, options=options)
    check(model, tmp_path)


@pytest.mark.parametrize("kind", ["LOG", "RSQRT", "SQRT"])
def test_function_of_positive_numbers(kind, tmp_path):
    model = TFLiteModel(SHAPE)
    model.add(kind, X)
    check(model, tmp_path, np.exp(noise(*SHAPE)))


@pytest.mark.parametrize(
    ("kind", "inputs", "options"),
    [
        ("SPLIT", [scalar(-1), X], s.SplitOptionsT(2)),
        ("SPLIT_V", [X, [1, -1], scalar(3)], s.SplitVOptionsT(2)),
        ("UNPACK", [X], s.UnpackOptionsT(2, 1)),
    ],
)
def test_two_outputs(kind, inputs, options, tmp_path):
    model = TFLiteModel((1, 2, 5, 8))
    second = model.add(kind, *inputs, options=options, outputs=2)
    model.add("SUB", second - 1, second, options=s.SubOptionsT())
    check(model, tmp_path)


def test_local_response_normalization(tmp_path):
    """Against the default kernel: the reference one leaves out the last channel of each window."""
    model, x = TFLiteModel(SHAPE), noise(*SHAPE)
    options = s.LocalResponseNormalizationOptionsT(radius=2, bias=1.5, alpha=0.1, beta=0.7)
    model.add("LOCAL_RESPONSE_NORMALIZATION", X, options=options)
    path = model.save(tmp_path)
    assert_close(convlet.load(path).run(x), LiteRT(path, reference=False).run(x))


def test_dilation_as_keras_writes_it(tmp_path):
    model = TFLiteModel(SHAPE)
    model.add("SPACE_TO_BATCH_ND", X, [3, 2], [[3, 5], [2, 2]])
    model.add("CONV_2D", model.last, noise(5, 3, 3, 8), noise(5), options=conv(VALID))
    model.add("BATCH_TO_SPACE_ND", model.last, [3, 2], [[0, 2], [0, 0]])
    check(model, tmp_path)


def test_zero_pad_before_max_pool_on_negative_values(tmp_path):
    model = TFLiteModel(SHAPE)
    model.add("MAX_POOL_2D", model.add("PAD", X, PADS), options=pool(VALID, (3, 3), (2, 2)))
    check(model, tmp_path, -1 - np.abs(noise(*SHAPE)))


def test_shape_arithmetic_is_folded(tmp_path):
    model = TFLiteModel(SHAPE)

    def count(kind, *inputs, options=None):
        return model.add(kind, *inputs, options=options, dtype=np.int32)

    shape = count("SHAPE", X, options=s.ShapeOptionsT(s.TensorType.INT32))
    shrink = s.StridedSliceOptionsT(shrinkAxisMask=1)
    batch = count("STRIDED_SLICE", shape, [0], [1], [1], options=shrink)
    total = count("REDUCE_PROD", shape, [0], options=s.ReducerOptionsT())
    rows = count("FLOOR_DIV", total, scalar(16))
    sizes = count("PACK", batch, rows, scalar(16), options=s.PackOptionsT(3))
    ones = model.add("FILL", sizes, np.float32(1))
    model.add("ADD", model.add("RESHAPE", X, sizes), ones, options=s.AddOptionsT())
    check(model, tmp_path)
    assert {node.kind for node in formats.read(model.save(tmp_path)).nodes} == {"reshape", "add"}


def test_weights_that_are_computed_from_constants(tmp_path):
    model = TFLiteModel(SHAPE)
    model.add("TRANSPOSE", model.add("DEQUANTIZE", noise(960, 70, dtype=np.float16)), [1, 0])
    model.add("FULLY_CONNECTED", X, model.last, -1, options=s.FullyConnectedOptionsT())
    check(model, tmp_path)


def test_bytes_cast_to_float(tmp_path):
    model = TFLiteModel(SHAPE, np.uint8)
    model.add("MUL", model.add("CAST", X), np.float32(1 / 255), options=s.MulOptionsT())
    check(model, tmp_path)


def test_float16_weights(tmp_path):
    model = TFLiteModel(SHAPE)
    weights = model.add("DEQUANTIZE", noise(5, 3, 3, 8, dtype=np.float16))
    model.add("CONV_2D", X, weights, noise(5), options=conv())
    check(model, tmp_path)


@pytest.mark.parametrize(
    ("kind", "shape", "axis", "options"),
    [
        ("CONV_2D", (16, 3, 3, 8), 0, conv()),
        ("DEPTHWISE_CONV_2D", (1, 3, 3, 16), 3, depthwise(2)),
        ("FULLY_CONNECTED", (16, 960), 0, s.FullyConnectedOptionsT()),
    ],
)
def test_dynamic_range_weights_are_computed_in_float(kind, shape, axis, options, tmp_path):
    """LiteRT also rounds the activations to 8 bits, so it is given the same weights as floats."""
    stored, scale = noise(*shape, dtype=np.int8), np.linspace(0.01, 0.02, 16, dtype=np.float32)
    ours, theirs, x = TFLiteModel(SHAPE), TFLiteModel(SHAPE), noise(*SHAPE)
    ours.add(kind, X, ours.constant(stored, (scale, 0, axis)), noise(16), options=options)
    real = stored * scale.reshape(-1, *[1] * (len(shape) - axis - 1))
    theirs.add(kind, X, real, noise(16), options=options)
    expected = LiteRT(theirs.save(tmp_path)).run(x)
    assert_close(convlet.load(ours.save(tmp_path)).run(x), expected)


def quantised(dtype):
    """A model's start, and the zero point in the middle of its type."""
    middle = 128 * (dtype == np.uint8)
    return TFLiteModel(SHAPE, dtype, (0.02, middle + 5)), middle


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize(
    ("kind", "shape", "axis", "options"),
    [
        ("CONV_2D", (12, 3, 3, 8), 0, conv(stride=(2, 3), activation=3)),
        ("CONV_2D", (12, 3, 3, 4), 0, conv()),
        ("DEPTHWISE_CONV_2D", (1, 3, 3, 48), 3, depthwise(6, activation=1)),
        ("DEPTHWISE_CONV_2D", (1, 5, 5, 8), 3, depthwise(1, dilation=(2, 2))),
        ("FULLY_CONNECTED", (40, 960), 0, s.FullyConnectedOptionsT()),
    ],
)
def test_quantised_weights(kind, shape, axis, options, dtype, tmp_path):
    """uint8 has one scale and any zero point. int8 has a scale for each output."""
    (model, middle), outputs = quantised(dtype), shape[axis]
    scale, zero = (0.002, 120) if middle else (np.linspace(0.001, 0.003, outputs), 0)
    weights = model.constant(noise(*shape, dtype=dtype).clip(-127), (scale, zero, axis))
    bias = model.constant(np.int32(noise(outputs) * 3000), (scale * 0.02, 0))
    model.add(kind, X, weights, bias, options=options, dtype=dtype, quant=(0.09, middle - 9))
    check(model, tmp_path)


def test_largest_inputs_against_largest_weights(tmp_path):
    """Two such products overflow the 16-bit sums of AVX2's multiply-add."""
    model = TFLiteModel((1, 4, 4, 64), np.int8, (1.0, -128))
    weights = model.constant(np.full((16, 3, 3, 64), 127, np.int8), (np.ones(16), 0))
    bias = model.constant(np.zeros(16, np.int32), (np.ones(16), 0))
    model.add("CONV_2D", X, weights, bias, options=conv(), dtype=np.int8, quant=(8e4, -128))
    check(model, tmp_path, np.full((1, 4, 4, 64), 127, np.int8))


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize(
    ("kind", "inputs", "options", "output"),
    [
        ("ADD", [X, X], s.AddOptionsT(1), (0.03, -100)),
        ("MUL", [X, X], s.MulOptionsT(), (0.03, -128)),
        ("AVERAGE_POOL_2D", [X], pool(SAME, (3, 3), (2, 2)), (0.02, 5)),
        ("MAX_POOL_2D", [X], pool(SAME, (3, 3), (2, 2)), (0.02, 5)),
        ("MEAN", [X, [1, 2]], s.ReducerOptionsT(True), (0.004, 0)),
        ("PAD", [X, PADS], None, (0.02, 5)),
        ("CONCATENATION", [X, X], s.ConcatenationOptionsT(3), (0.02, 5)),
        ("HARD_SWISH", [X], None, (0.012, -90)),
        ("LOGISTIC", [X], None, (1 / 256, -128)),
        ("SOFTMAX", [X], s.SoftmaxOptionsT(1.0), (1 / 256, -128)),
        ("QUANTIZE", [X], None, (0.013, 20)),
    ],
)
def test_quantised_operator(kind, inputs, options, output, dtype, tmp_path):
    model, middle = quantised(dtype)
    model.add(kind, *inputs, options=options, dtype=dtype, quant=(output[0], output[1] + middle))
    check(model, tmp_path)


def test_a_fixed_batch_becomes_any_batch(tmp_path):
    model, x = TFLiteModel((4, 3, 2, 5)), noise(3, 3, 2, 5)
    model.add("RESHAPE", X, [4, 30])
    assert_close(convlet.load(model.save(tmp_path)).run(x), x.reshape(3, 30))


def test_size_fills_an_open_input_and_cannot_change_a_fixed_one(tmp_path):
    model, x = TFLiteModel((1, 1, 1, 3)), noise(1, 6, 7, 3)
    model.add("MEAN", X, [1, 2], options=s.ReducerOptionsT())
    with pytest.raises(convlet.ConvletError, match="fixed at 1 x 1"):
        convlet.load(model.save(tmp_path), size=(6, 7))
    model.graph.tensors[X].shapeSignature = [-1, -1, -1, 3]
    with pytest.raises(convlet.ConvletError, match="--size"):
        convlet.load(model.save(tmp_path))
    assert_close(convlet.load(model.save(tmp_path), size=(6, 7)).run(x), x.mean((1, 2)))


@pytest.mark.parametrize("unset", ["deprecatedBuiltinCode", "builtinCode"])
def test_either_opcode_field_is_enough(unset, tmp_path):
    model = TFLiteModel(SHAPE)
    model.add("MUL", X, X, options=s.MulOptionsT())
    setattr(model.model.operatorCodes[0], unset, 0)
    check(model, tmp_path)


@pytest.mark.parametrize("adjoints", [(False, True), (True, False), (False, False), (True, True)])
def test_a_product_of_two_tensors(adjoints, tmp_path):
    model = TFLiteModel((1, 3, 5, 5))
    one = model.add("MEAN", X, [1], options=s.ReducerOptionsT(True))
    model.add("BATCH_MATMUL", X, one, options=s.BatchMatMulOptionsT(*adjoints))
    check(model, tmp_path)


def test_a_product_of_two_8_bit_tensors(tmp_path):
    model, options = TFLiteModel((1, 3, 5, 7), np.int8, (0.02, 5)), s.BatchMatMulOptionsT(adjY=True)
    model.add("BATCH_MATMUL", X, X, options=options, dtype=np.int8, quant=(0.2, -9))
    check(model, tmp_path)


@pytest.mark.parametrize("function", ["CEIL", "COS", "FLOOR", "ROUND", "SIGN", "SIN"])
def test_a_table_of_positions_is_worked_out_at_load_time(function, tmp_path):
    model = TFLiteModel(SHAPE)
    y = model.add("RANGE", *(np.array(n, np.float32) for n in (-1, 2, 0.75)))
    y = model.add("CUMSUM", y, scalar(0), options=s.CumsumOptionsT(True, function == "SIN"))
    model.add("ADD", X, model.add("TILE", model.add(function, y), [2]), options=s.AddOptionsT())
    check(model, tmp_path)
