"""Caffe's layers against OpenCV, or against their definition where OpenCV lacks them."""

import numpy as np
import pytest

import convlet
from tests.data import assert_close
from tests.formats.peers import noise, run_opencv
from tests.formats.seeded import write_caffemodel
from tests.formats.small import caffe_model

SHAPE = (1, 4, 9, 10)
BOTH = 'bottom: "l0" bottom: "l1"'


def conv(settings):
    return f"Convolution convolution_param {{ {settings} }}"


def pool(settings):
    return f"Pooling pooling_param {{ {settings} }}"


CASES = {
    "unequal sides": [
        conv("num_output: 5 kernel_h: 3 kernel_w: 2 stride_h: 2 stride_w: 3 pad_h: 1 pad_w: 0")
    ],
    "repeated fields": [conv("num_output: 5 kernel_size: [1, 3] pad: [0, 2] dilation: 2")],
    "8 to 12 channels in 2 groups": [
        conv("num_output: 8 kernel_size: 1 bias_term: false"),
        conv("num_output: 12 kernel_size: 3 group: 2"),
    ],
    "depth multiplier 6": [conv("num_output: 24 kernel_size: 3 group: 4 pad: 1")],
    "average rounded up": [pool("pool: AVE kernel_size: 3 stride: 2")],
    "average counts padding": [pool("pool: AVE kernel_size: 3 stride: 2 pad: 1")],
    "last window wholly in the padding": [pool("pool: AVE kernel_size: 2 stride: 2 pad: 1")],
    "maximum with padding": [pool("kernel_size: 3 stride: 3 pad: 2")],
    "rounded down": [pool("kernel_size: 3 stride: 2 ceil_mode: false")],
    "global": [pool("pool: AVE global_pooling: true")],
    "product of a map": ["InnerProduct inner_product_param { num_output: 7 }", "Softmax"],
    "flatten": ["Flatten"],
    "flatten rows": ["Flatten flatten_param { axis: 1 end_axis: 2 }"],
    "softmax of a map": ["Softmax"],
    "batch norm": ["BatchNorm", "Scale scale_param { bias_term: true }"],
    "scale by a blob": [
        "InnerProduct inner_product_param { num_output: 4 }",
        f"Scale {BOTH} scale_param {{ axis: 0 }}",
    ],
    "lrn": ["LRN lrn_param { local_size: 3 alpha: 0.5 }"],
    "lrn within": ["LRN lrn_param { local_size: 3 alpha: 0.5 norm_region: WITHIN_CHANNEL }"],
    "weighted sum": ["TanH", f"Eltwise {BOTH} eltwise_param {{ coeff: [1, -2] }}"],
    "product": ["Sigmoid", f"Eltwise {BOTH} eltwise_param {{ operation: PROD }}"],
    "softplus": ["BNLL"],
    "maximum": ["Sigmoid", f"Eltwise {BOTH} eltwise_param {{ operation: MAX }}"],
    "concat": ["AbsVal", f"Concat {BOTH} concat_param {{ axis: 2 }}"],
    "slice": [
        'Slice top: "a" top: "b" slice_param { slice_point: 1 }',
        'Concat bottom: "b" bottom: "a"',
    ],
    "split": ['Split top: "a" top: "b"', 'Eltwise bottom: "a" bottom: "b"', "Dropout"],
    "reshape": ["Reshape reshape_param { shape { dim: [0, -1, 5, 2] } }"],
    "permute": ["Permute permute_param { order: [0, 2, 3, 1] }"],
    "leaky": ["ReLU relu_param { negative_slope: 0.2 }"],
    "prelu": ["PReLU"],
    "elu": ["ELU"],
    "power": ["Power power_param { power: 2 scale: 0.5 shift: 1 }"],
    "exp": ["Exp exp_param { base: 2 scale: 0.5 shift: 1 }"],
    "axpy": [pool("pool: MAX global_pooling: true"), 'Axpy bottom: "l1" bottom: "l0" bottom: "l0"'],
}  # fmt: skip

DEFINITIONS = {
    "Clip clip_param { min: -1 max: 0.5 }": lambda x: x.clip(-1, 0.5),
    "ReLU6": lambda x: x.clip(0, 6),
    "Swish swish_param { beta: 2 }": lambda x: x / (1 + np.exp(-2 * x)),
    "Log log_param { base: 10 shift: 20 }": lambda x: np.log10(x + 20),
    "ShuffleChannel shuffle_channel_param { group: 2 }": lambda x: x[:, [0, 2, 1, 3]],
    'Bias bottom: "l0" bottom: "l0" bias_param { axis: 0 }': lambda x: 2 * x,
    pool("kernel_size: 2 stride: 2 round_mode: FLOOR"): (
        lambda x: x[:, :, :8].reshape(1, 4, 4, 2, 5, 2).max((3, 5))
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_layer(case, tmp_path):
    prototxt, caffemodel = caffe_model(tmp_path, CASES[case])
    x = noise(*SHAPE)
    assert_close(convlet.load(prototxt).run(x), run_opencv(prototxt, caffemodel, x))


@pytest.mark.parametrize("layer", DEFINITIONS)
def test_layer_by_definition(layer, tmp_path):
    prototxt, _ = caffe_model(tmp_path, [layer])
    x = 4 * noise(*SHAPE)
    assert_close(convlet.load(prototxt).run(x), DEFINITIONS[layer](x))


def test_pooling_112_gives_57(tmp_path):
    x = -np.abs(noise(1, 2, 112, 112))
    files = caffe_model(tmp_path, [pool("kernel_size: 3 stride: 2 pad: 1")], x.shape)
    y = convlet.load(files[0]).run(x)
    assert y.shape == (1, 2, 57, 57)
    assert_close(y, run_opencv(*files, x))


def test_legacy_layers_in_place_with_a_batch_of_ten(tmp_path):
    prototxt, x = tmp_path / "deploy.txt", noise(1, 3, 6, 6)
    prototxt.write_text("""
        input: "data" input_dim: 10 input_dim: 3 input_dim: 6 input_dim: 6
        layers { name: "fc" type: INNER_PRODUCT bottom: "data" top: "fc" blobs_lr: 1
                 inner_product_param { num_output: 5 weight_filler { type: "xavier" } } }
        layers { name: "tanh" type: TANH bottom: "fc" top: "fc" }
    """)
    weights = write_caffemodel(prototxt, tmp_path / "iter_1000.caffemodel", legacy=True)
    model, expected = convlet.load(prototxt, weights=weights), run_opencv(prototxt, weights, x)
    assert_close(model.run(x), expected)
    assert_close(model.extract(x, "fc"), expected)


def test_training_layers_are_left_out(tmp_path):
    loss = 'SoftmaxWithLoss bottom: "l1" bottom: "label" include { phase: TRAIN }'
    prototxt, _ = caffe_model(tmp_path, ["AbsVal", loss])
    x = noise(*SHAPE)
    assert_close(convlet.load(prototxt).run(x), np.abs(x))


def test_weights_of_another_network(tmp_path):
    prototxt, _ = caffe_model(tmp_path, [conv("num_output: 5 kernel_size: 3")])
    text = prototxt.read_text()
    prototxt.write_text(text.replace("num_output: 5", "num_output: 6"))
    with pytest.raises(convlet.ConvletError, match=r"'l1'.*\(6, 4, 3, 3\).*\(5, 4, 3, 3\)"):
        convlet.load(prototxt)
    prototxt.write_text(text.replace("l1", "other"))
    with pytest.raises(convlet.ConvletError, match=r"'other'.*lacks its weights"):
        convlet.load(prototxt)
