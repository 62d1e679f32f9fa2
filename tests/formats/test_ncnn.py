"""ncnn's layers against ncnn, on an input of 8 channels, 9 rows and 10 columns."""

import ncnn
import numpy as np
import pytest

import convlet
from convlet.formats.ncnn.layer import operator
from convlet.formats.ncnn.param import parse
from tests.data import assert_close
from tests.formats.peers import noise, run_ncnn
from tests.formats.small import ncnn_model, ncnn_text

CONV = "Convolution 0=5 1=3 5=1 6=360"
FORK = "Split in > a b :"
POSITIVE = "Sigmoid"
TOKENS = "Reshape 0=90 1=8"

CASES = {
    "same padding, unequal strides": [f"{CONV} 3=2 13=3 4=-233"],
    "same padding, extra first": [f"{CONV} 3=2 4=-234"],
    "four paddings and a value": [f"{CONV} 4=1 14=2 15=0 16=1 18=0.5"],
    "dilated, unequal sides": ["Convolution 0=5 1=3 11=2 2=2 12=3 6=240"],
    "8 to 12 channels in 2 groups": ["ConvolutionDepthWise 0=12 1=3 6=432 7=2"],
    "depth multiplier 6": ["ConvolutionDepthWise 0=48 1=3 4=1 5=1 6=432 7=8"],
    "fused leaky": [f"{CONV} 9=2 -23310=1,0.1"],
    "fused clip, in the newer notation": [f"{CONV} 9=3 10=-0.5,0.5"],
    "fused sigmoid": [f"{CONV} 9=4"],
    "fused mish": [f"{CONV} 9=5"],
    "fused hard swish": [f"{CONV} 9=6 -23310=2,1.666667e-01,5.000000e-01"],
    "squeeze and excite": [
        FORK, "Pooling 0=1 4=1", "Convolution 0=8 1=1 5=1 6=64 9=4", "BinaryOp a b2 > y : 0=2"
    ],
    "scale by a blob": [FORK, "Pooling 4=1", "Scale a b1 > y : 0=-233"],
    "average rounded up": ["Pooling 0=1 1=3 2=2 3=1"],
    "average rounded up, padding counted": ["Pooling 0=1 1=3 2=2 3=1 6=1"],
    "average, valid": ["Pooling 0=1 1=3 11=2 2=2 12=1 3=1 13=0 14=2 5=1"],
    "average, same": ["Pooling 0=1 1=3 2=2 5=2"],
    "maximum, same lower": ["Pooling 1=3 2=2 5=3"],
    "zero pad before maximum on negative values": [
        "Power 2=-9.0", "Padding 0=1 1=1 2=1 3=1", "Pooling 1=3 2=2"
    ],
    "adaptive average": ["Pooling 0=1 7=1 8=4 18=2"],
    "adaptive maximum": ["Pooling 7=1 8=1 18=1"],
    "product of a map": ["InnerProduct 0=7 1=1 2=5040 9=1"],
    "product by rows": ["Reshape 0=90 1=8", "InnerProduct 0=7 1=1 2=630"],
    "gemm": ["Reshape 0=-1 1=8", "Gemm 2=0 3=1 4=0 5=1 6=1 7=8 8=6 9=90 10=4"],
    "gemm, scaled": ["Reshape 0=-1 1=8", "Gemm 0=0.5 1=2.0 5=1 6=1 8=6 9=90 10=0"],
    "gemm of blobs": [TOKENS, "Split b0 > a b :", "Gemm a b > y : 0=0.5 2=1"],
    "gram matrix": [TOKENS, "Split b0 > a b :", "MatMul a b > y : 0=1"],
    "product of stacks": [FORK, "Permute 0=1", "MatMul a b1 > y :"],
    "stack times matrix": ["MemoryData > m : 0=3 1=10", "MatMul in m > y :"],
    "matrix times stack": ["MemoryData > m : 0=9 1=3", "MatMul m in > y :"],
    "stack times vector": ["MemoryData > m : 0=10", "MatMul in m > y :"],
    "vector times stack": ["MemoryData > m : 0=9", "MatMul m in > y :"],
    "self-attention": [TOKENS, "MultiHeadAttention 0=12 1=3 2=1080 3=90 4=90"],
    "masked attention to another blob": [
        TOKENS, "MemoryData > k : 0=6 1=5", "MemoryData > m : 0=5 1=8 2=2",
        "MultiHeadAttention b0 k m > y : 0=8 1=2 2=720 3=6 4=6 5=1 6=0.7",
    ],
    "grouped attention": [
        "Split in > q b :", "Slice b > k v : -23300=2,4,4", "MemoryData > m : 0=9 1=9",
        "SDPA q k v m > y : 5=1",
    ],
    "flatten": ["Flatten", "Softmax"],
    "softmax of a map": ["Softmax"],
    "softmax of columns": ["Softmax 0=-1 1=1"],
    "batch norm": ["BatchNorm 0=8 1=0.001", "Scale 0=8 1=1", "Bias 0=8", "PReLU 0=8"],
    "layer norm": ["LayerNorm 0=10 1=0.00001"],
    "layer norm of planes": ["LayerNorm 0=90"],
    "lrn": ["LRN 1=3 2=0.5 4=2.0"],
    "lrn within": ["LRN 0=1 1=3 2=0.5"],
    "weighted sum": [FORK, "TanH", "Eltwise a b1 > y : 0=1 -23301=2,1.0,-2.0"],
    "constant": ["MemoryData > m : 0=8", "BinaryOp m in > y : 0=1"],
    "constant row": ["MemoryData > m : 0=10", "BinaryOp in m > y : 0=3"],
    "constant matrix": ["MemoryData > m : 0=9 1=8", "BinaryOp in m > y : 0=7"],
    "slice": ["Slice in > a b c : -23300=3,3,-233,-233", "Concat c a b > y :"],
    "slice at points": ["Slice in > a b : 1=2 -23302=1,-3", "Concat b a > y : 0=-1"],
    "crop": ["Crop -23309=2,1,-4 -23310=2,-1,2147483647 -23311=2,0,2"],
    "crop by offsets": ["Crop 0=1 1=2 2=3 3=4 4=-233 5=2 7=1"],
    "shuffle": ["ShuffleChannel 0=2"],
    "shuffle back": ["ShuffleChannel 0=2 1=1"],
    "reshape": ["Reshape 0=0 1=-1 11=2 2=3", "Permute 0=13", "Noop"],
    "squeeze": [
        "Pooling 1=10 11=1", "Squeeze 0=1", "ExpandDims -23303=2,0,-1", "Squeeze -23303=1,0"
    ],
    "computed shape": ['Reshape 6="-1,*(0h,2),//(max(0c,3),-(0w,8))"'],
    "computed shape with a batch": ["Pooling 4=1", 'Reshape 12=0 13=0 6="1,1,//(8,0n),0n"'],
    "shape with a batch": ["Reshape 0=90 1=8 2=1 12=0 13=0"],
    "computed crop": ['Crop 19="1" 20="ceil(/(0h,2))" 21="1"'],
    "computed resize": ['Interp 0=1 9="+(0w,3),*(0h,2)"'],
    "pad channels": ["Padding 0=1 3=2 5=1.5 7=1 8=2"],
    "pad by edges": ["Padding 0=1 1=2 2=3 4=1"],
    "pad by reflection": ["Padding 0=1 1=2 2=3 4=2"],
    "mean of all": [POSITIVE, "Reduction 0=3"],
    "nearest": ["Interp 0=1 1=2.0 2=1.5"],
    "bilinear": ["Interp 0=2 3=14 4=7"],
    "bilinear by corners": ["Interp 0=2 3=14 4=7 6=1"],
    **{f"permute {n}": [f"Permute 0={n}"] for n in range(1, 6)},
    **{f"scalar {n}": [POSITIVE, f"BinaryOp 0={n} 1=1 2=0.6"] for n in range(10)},
    **{f"unary {n}": [POSITIVE, f"UnaryOp 0={n}"] for n in (0, 1, 4, 5, 6, 7, 8, 15, 16)},
    **{
        f"reduction {n}": [f"Reduction 0={n} 1=0 2=0.5 -23303=2,1,2 4={n % 2} 5=1"]
        for n in (0, 1, 2, 3, 4, 7, 8)
    },
    **{
        layer: [layer]
        for layer in (
            *("AbsVal", "BNLL", "Clip 0=-0.5", "Dropout 0=0.5", "ELU", "Erf", "GELU", "GELU 0=1"),
            *("HardSigmoid", "HardSwish", "Mish", "ReLU 0=0.1", "Softplus", "Swish"),
        )
    },
}  # fmt: skip


def check(folder, layers, x, **options):
    param, weights, last = ncnn_model(folder, layers, **options)
    model = convlet.load(param, size=options.get("size"))
    assert_close(model.run(x), *run_ncnn(param, weights, x, last))


@pytest.mark.parametrize("case", CASES)
def test_layer(case, tmp_path):
    check(tmp_path, CASES[case], noise(1, 8, 9, 10))


@pytest.mark.parametrize("encoding", ["float16", "palette"])
def test_weight_encoding(encoding, tmp_path):
    """An odd number of weights, so that padding follows them."""
    layers = ["Convolution 0=5 1=3 5=1 6=135"]
    check(tmp_path, layers, noise(1, 3, 6, 6), declared="0=6 1=6 2=3", encoding=encoding)


@pytest.mark.parametrize(
    ("declared", "size", "channels"),
    [("", (6, 7), 1), ("", (6, 7), 3), ("-23330=4,3,7,6,3", None, 3), ("0=3 1=6 2=7", None, 3)],
)
def test_input_shape(declared, size, channels, tmp_path):
    layers = [f"Convolution 0=2 1=3 6={18 * channels}"]
    check(tmp_path, layers, noise(1, channels, 6, 7), declared=declared, size=size)


def test_an_input_without_a_size_asks_for_one(tmp_path):
    param, _, _ = ncnn_model(tmp_path, ["Convolution 0=2 1=1 6=6"], declared="", size=(4, 4))
    with pytest.raises(convlet.ConvletError, match="--size"):
        convlet.load(param)


def test_binary_type_numbers_are_those_of_ncnn():
    for kind in operator:
        words = (7767517, 1, 1, ncnn.layer_to_index(kind), 0, 1, 0, -233)
        (layer,) = parse(b"".join(word.to_bytes(4, "little", signed=True) for word in words))
        assert layer.kind == kind


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        (CONV.replace("5=1", "5=0"), "20 bytes too many"),
        (CONV.replace("0=5", "0=6").replace("360", "432"), "ends before its weights"),
        (f"{CONV} 8=401", "only int8"),
    ],
)
def test_weights_that_do_not_fit(layer, message, tmp_path):
    param, _, _ = ncnn_model(tmp_path, [CONV])
    param.write_text(ncnn_text([layer], "0=10 1=9 2=8")[0])
    with pytest.raises(convlet.ConvletError, match=message):
        convlet.load(param)


@pytest.mark.parametrize(
    "layers",
    [
        ["InnerProduct 0=7 2=5040"],
        ["Reshape 0=90 1=8"],
        ["Pooling 1=9 5=1"],
        ["Convolution 0=1 1=7 6=392"],
        ["MemoryData > m : 0=10 1=9 2=8", "BinaryOp in m > y : 0=0"],
    ],
)
def test_a_stale_size_is_named(layers, tmp_path):
    param, _, _ = ncnn_model(tmp_path, layers)
    param.write_text(ncnn_text(layers, "0=5 1=5 2=8")[0])
    with pytest.raises(convlet.ConvletError, match="--size"):
        convlet.load(param)
    assert convlet.load(param, size=(9, 10)).run(noise(1, 8, 9, 10)).any()


def int8_layer(count, outputs, scales, *steps):
    """Tagged weights, the bias, the weights' scales, and those of the input and output."""
    weights = noise(count, dtype=np.int8).clip(-127).tobytes() + bytes(-count % 4)
    floats = np.float32([*noise(outputs), *np.linspace(600, 900, scales), *steps])
    return (0x000D4B38).to_bytes(4, "little") + weights + floats.tobytes()


@pytest.mark.parametrize(
    ("layers", "weights"),
    [
        ([f"{CONV} 4=1 8=2 9=1"], [(360, 5, 5, 60)]),
        (["ConvolutionDepthWise 0=8 1=3 5=1 6=72 7=8 8=1"], [(72, 8, 8, 60)]),
        (["ConvolutionDepthWise 0=12 1=3 5=1 6=432 7=2 8=1"], [(432, 12, 2, 60)]),
        (["ConvolutionDepthWise 0=8 1=3 5=1 6=72 7=8 8=2"], [(72, 8, 1, 60)]),
        (["InnerProduct 0=7 1=1 2=5040 8=2"], [(5040, 7, 7, 60)]),
        (
            [f"{CONV} 8=102 9=1", "Convolution 0=3 1=1 5=1 6=15 8=2"],
            [(360, 5, 5, 60, 30), (15, 3, 3, 30)],
        ),
    ],
)
def test_int8(layers, weights, tmp_path):
    """The input goes beyond the calibrated range on both sides."""
    (text, last), x = ncnn_text(layers, "0=10 1=9 2=8"), noise(1, 8, 9, 10)
    (param := tmp_path / "net.param").write_text(text)
    (stored := tmp_path / "net.bin").write_bytes(b"".join(int8_layer(*w) for w in weights))
    assert_close(convlet.load(param).run(x), *run_ncnn(param, stored, x, last))
