"""Cases that other engines got wrong, and exporters' idioms, against ONNX Runtime."""

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import convlet
from convlet.formats.onnx import read
from tests.data import assert_close
from tests.onnx_format.helpers import assert_matches, noise, ours, peer, save


def case(name, shape, body, opset=17, **constants):
    return pytest.param(shape, body, opset, constants, id=name)


def norm(*shape):
    return {
        "s": noise(*shape),
        "b": noise(*shape, seed=1),
        "m": noise(*shape, seed=2),
        "v": noise(*shape) ** 2 + 1,
    }


TRAPS = [
    *(
        case(
            f"{op} {mode}",
            (1, 3, 8, 10),
            f'y = {op} <auto_pad="{mode}", kernel_shape=[3, 4], strides=[2, 3]> ({inputs})',
            w=noise(5, 3, 3, 4),
        )
        for op, inputs in (("Conv", "x, w"), ("MaxPool", "x"), ("AveragePool", "x"))
        for mode in ("SAME_UPPER", "SAME_LOWER", "VALID")
    ),
    *(
        case(
            f"ceil_mode, count_include_pad={count}",
            (1, 3, 8, 6),
            f"y = AveragePool <kernel_shape=[3, 3], strides=[2, 2], pads=[1, 1, 1, 1], "
            f"ceil_mode=1, count_include_pad={count}> (x)",
            19,
        )
        for count in (0, 1)
    ),
    *(
        case(
            f"last {op} window in the padding",
            (1, 2, 5, 5),
            f"y = {op} <kernel_shape=[2, 2], strides=[2, 2], pads=[1, 1, 1, 1], ceil_mode=1> (x)",
            22,
        )
        for op in ("MaxPool", "AveragePool")
    ),
    case(
        "zero Pad before MaxPool on negative values",
        (1, 3, 6, 6),
        "a = Abs(x) n = Neg(a) p = Pad(n, pads) "
        "y = MaxPool <kernel_shape=[3, 3], strides=[2, 2]> (p)",
        pads=[0, 0, 1, 1] * 2,
    ),
    case(
        "8 to 12 channels in 2 groups",
        (1, 8, 7, 7),
        "y = Conv <group=2, pads=[1, 1, 1, 1]> (x, w, b)",
        w=noise(12, 4, 3, 3),
        b=noise(12),
    ),
    case("depth multiplier of 6", (1, 4, 7, 7), "y = Conv <group=4> (x, w)", w=noise(24, 1, 3, 3)),
    *(case(f"Softmax's axis in opset {v}", (1, 4, 3, 2), "y = Softmax(x)", v) for v in (7, 12, 13)),
    case(
        "spatial=1",
        (1, 3, 4, 5),
        "y = BatchNormalization <spatial=1> (x, s, b, m, v)",
        7,
        **norm(3),
    ),
    case(
        "spatial=0",
        (1, 3, 4, 5),
        "y = BatchNormalization <spatial=0> (x, s, b, m, v)",
        7,
        **norm(3, 4, 5),
    ),
    case(
        "Flatten of a 3 x 4 map",
        (1, 3, 5, 6),
        "c = Conv(x, w) f = Flatten(c) y = Gemm <transB=1> (f, v)",
        w=noise(5, 3, 3, 3),
        v=noise(7, 60),
    ),
]

EXPORTS = [
    case(
        "attributes of opset 7",
        (1, 4, 6, 6),
        """
        p = Pad <pads=[0, 0, 1, 2, 0, 0, 2, 1], value=0.5> (x)
        c = Clip <min=-1.0, max=1.0> (p)
        s = Slice <starts=[1], ends=[1000], axes=[2]> (c)
        a, b = Split <axis=1, split=[1, 3]> (s)
        j = Concat <axis=1> (b, a)
        u = Upsample <scales=[1.0, 1.0, 2.0, 2.0]> (j)
        m = ReduceMean <axes=[2]> (u)
        q = Squeeze <axes=[2]> (m)
        y = Unsqueeze <axes=[3]> (q)""",
        7,
    ),
    case(
        "Resize of opset 10",
        (1, 2, 4, 5),
        'y = Resize <mode="linear"> (x, s)',
        10,
        s=np.float32([1, 1, 2, 1.6]),
    ),
    case("ImageScaler", (1, 3, 4, 4), "y = ImageScaler <scale=0.5, bias=[1.0, 2.0, 3.0]> (x)", 7),
    case(
        "PReLU and LRN",
        (1, 6, 4, 4),
        "p = PRelu(x, s) y = LRN <size=5, alpha=0.3> (p)",
        s=noise(6, 1, 1),
    ),
    case(
        "one spatial axis",
        (1, 3, 12),
        "c = Conv <pads=[1, 2], dilations=[2]> (x, w) y = MaxPool <kernel_shape=[2]> (c)",
        w=noise(4, 3, 3),
    ),
    case(
        "tf2onnx",
        (1, 6, 8, 3),
        """
        t = Transpose <perm=[0, 3, 1, 2]> (x)
        c = Conv <pads=[0, 0, 1, 1], strides=[2, 2]> (t, w)
        u = Transpose <perm=[0, 2, 3, 1]> (c)
        a = Add(u, b)
        s = Shape(a)
        i = Cast <to=6> (s)
        n = Slice(i, zero, one, zero)
        j = Concat <axis=0> (n, rest)
        k = Cast <to=7> (j)
        r = Reshape(a, k)
        y = MatMul(r, v)""",
        w=noise(4, 3, 3, 3),
        b=noise(4),
        v=noise(48, 5),
        zero=[0],
        one=[1],
        rest=np.int32([-1]),
    ),
    case(
        "PyTorch's pad arithmetic",
        (1, 2, 4, 4),
        """
        z = ConstantOfShape <value=int64[1] {0}> (four)
        j = Concat <axis=0> (pads, z)
        r = Reshape(j, pairs)
        f = Slice(r, last, first, zero, last)
        t = Transpose(f)
        p = Reshape(t, last)
        y = Pad(x, p)""",
        four=[4],
        pads=[1, 2, 0, 3],
        pairs=[-1, 2],
        last=[-1],
        first=[-(2**63) + 1],
        zero=[0],
    ),
    case(
        "PyTorch's squeeze",
        (1, 4, 1),
        """
        s = Shape <start=2> (x)
        e = Equal(s, one)
        y = If (e) <then_branch = a () => (float[] u) { u = Squeeze(x, two) },
                    else_branch = b () => (float[] v) { v = Identity(x) }>""",
        one=[1],
        two=[2],
    ),
    case(
        "a local function",
        (1, 4),
        "y = local.Leak <slope=0.3> (x)",
        functions="""
        <domain: "local", opset_import: ["": 17]>
        Leak <slope> (a) => (b) { b = LeakyRelu <alpha: float = @slope> (a) }""",
    ),
    case("nodes out of order", (1, 4), "y = Relu(a) a = Neg(x)"),
    case(
        "float16 weights",
        (1, 3, 4, 4),
        "f = Cast <to=1> (w) y = Conv(x, f)",
        w=noise(4, 3, 3, 3).astype(np.float16),
    ),
    case(
        "weights that are computed",
        (1, 3, 4, 4),
        "m = ReduceMean <axes=[1, 2, 3]> (w) c = Sub(w, m) t = Tanh(c) y = Conv(x, t)",
        w=noise(4, 3, 3, 3),
    ),
    case(
        "attention",
        (1, 2, 5, 4),
        "t = Transpose <perm=[0, 1, 3, 2]> (x) a = MatMul(x, t) s = Softmax(a) y = MatMul(s, x)",
    ),
    case(
        "standardised weights",
        (1, 3, 4, 4),
        "t = Reshape(w, rows) n, p, q = BatchNormalization <training_mode=1> (t, s, b, m, v) "
        "k = Reshape(n, back) y = Conv(x, k)",
        w=noise(4, 3, 3, 3),
        rows=[1, 4, -1],
        back=[4, 3, 3, 3],
        **norm(4),
    ),
    case("com.microsoft.Gelu", (1, 9), "y = com.microsoft.Gelu(x)"),
]


@pytest.mark.parametrize(("shape", "body", "opset", "constants"), TRAPS + EXPORTS)
def test_graph(shape, body, opset, constants, tmp_path):
    path = save(tmp_path / "m.onnx", f"float{list(shape)}", body, opset, **constants)
    assert_matches(path, noise(*shape))


@given(
    st.sampled_from(["MaxPool <", "AveragePool <", "AveragePool <count_include_pad=1, "]),
    st.lists(st.integers(1, 4), min_size=4, max_size=4),
    st.lists(st.integers(0, 3), min_size=4, max_size=4),
    st.integers(0, 1),
)
def test_any_pool(tmp_path_factory, start, sizes, pads, ceil):
    kernel, strides = sizes[:2], sizes[2:]
    pads = [min(pad, k - 1) for pad, k in zip(pads, kernel * 2, strict=True)]
    assume(kernel != [1, 1])
    body = (
        f"y = {start}kernel_shape={kernel}, strides={strides}, pads={pads}, ceil_mode={ceil}> (x)"
    )
    path = save(tmp_path_factory.mktemp("pool") / "m.onnx", "float[1, 2, 7, 8]", body, 22)
    assert_matches(path, noise(1, 2, 7, 8))


def test_spatial_zero_with_values_for_each_channel(tmp_path):
    """MXNet wrote this, and ONNX Runtime refuses it."""
    body, x = "y = BatchNormalization <spatial={}> (x, s, b, m, v)", noise(1, 3, 4, 5)
    wrong, right = (
        save(tmp_path / f"{n}.onnx", "float[1, 3, 4, 5]", body.format(n), 7, **norm(3))
        for n in (0, 1)
    )
    assert_close(ours(wrong, x), peer(right, x)[0])


@pytest.mark.parametrize(
    ("batch", "target"),
    [
        ("N", [0, -1]),
        ("-1", [-1, 16]),
        ("1", [1, -1]),
        ("4", [4, -1]),
        ("4", [4, 16]),
        ("4", [-1, 16]),
    ],
)
def test_any_batch_runs_whatever_the_file_declares(batch, target, tmp_path):
    body = "k = Softmax <axis=0> (w) c = Conv(x, k) y = Reshape(c, to)"
    w, x = noise(4, 3, 3, 3), noise(3, 3, 4, 4)
    declared = save(tmp_path / "a.onnx", f"float[{batch}, 3, 4, 4]", body, w=w, to=target)
    free = save(tmp_path / "b.onnx", "float[N, 3, 4, 4]", body, w=w, to=[0, -1])
    assert_close(ours(declared, x), peer(free, x)[0])


@pytest.mark.parametrize(
    "body",
    ["y = Softmax <axis=0> (x)", "y = Add(x, c)", "y = Transpose(x)", "y = Concat <axis=1> (x, c)"],
)
def test_a_first_axis_whose_rows_interact_is_not_a_batch(body, tmp_path):
    path = save(tmp_path / "m.onnx", "float[3, 4]", body, c=noise(3, 4, seed=1))
    assert_matches(path, noise(3, 4))


@pytest.mark.parametrize(
    ("declared", "shape"),
    [("N, 3, H, W", (1, 3, 5, 6)), ("N, H, W, 3", (1, 5, 6, 3)), ("N, C, H, W", (1, 3, 5, 6))],
)
def test_size_fills_open_dimensions(declared, shape, tmp_path):
    path = save(tmp_path / "m.onnx", f"float[{declared}]", "y = Relu(x)")
    assert_matches(path, noise(*shape), size=(5, 6))
    with pytest.raises(convlet.ConvletError, match="--size"):
        read(path)


def test_a_uint8_input(tmp_path):
    body = "t = Transpose <perm=[0, 3, 1, 2]> (x) f = Cast <to=1> (t) s = Sub(f, m) y = Conv(s, w)"
    path = save(tmp_path / "m.onnx", "uint8[N, 5, 5, 3]", body, m=127.5, w=noise(4, 3, 3, 3))
    assert_matches(path, np.random.default_rng(0).integers(0, 256, (2, 5, 5, 3), np.uint8))


def test_layers_and_tensors_keep_their_names(tmp_path):
    body = '["stem"] c = Conv(x, w) r = Relu(c) y = GlobalAveragePool(r)'
    path = save(tmp_path / "m.onnx", "float[1, 3, 5, 6]", body, w=noise(4, 3, 3, 3))
    assert {"stem", "r", "y"} == {node.name for node in read(path).nodes}
    cut = save(tmp_path / "cut.onnx", "float[1, 3, 5, 6]", "y = Conv(x, w)", w=noise(4, 3, 3, 3))
    x = noise(1, 3, 5, 6)
    assert_close(convlet.load(path).extract(x, "c"), peer(cut, x)[0])
