"""Keras and TensorFlow.js files: people's own against Keras's outputs, and small ones against
LiteRT. `against_keras.py` has the checks that need TensorFlow."""

import json
import random
import subprocess
import sys
from functools import partial

import h5py
import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as s

import convlet
from convlet import ConvletError, formats
from convlet.graph import reference
from convlet.loading.prepare import prepare
from convlet.passes import optimize
from tests.data import assert_close, assert_each_close
from tests.formats.keras_files import (
    SHAPE,
    SMALL,
    WEIGHTS,
    archive,
    functional,
    h5,
    layer,
    sequential,
    teachable,
    tensor,
    tfjs,
)
from tests.formats.peers import LiteRT, noise
from tests.formats.small import TFLiteModel
from tests.formats.test_damaged_files import ROUNDS

X = noise(1, *SHAPE[1:])


def run(path, x=X, **options):
    return reference.run(formats.read(path, **options), x)[0]


@pytest.fixture(scope="module")
def converted(tmp_path_factory):
    """The small network as TFLite."""
    model, (conv, norm, depthwise, dense) = TFLiteModel(X.shape), WEIGHTS.values()
    scale = 1 / np.sqrt(norm["moving_variance"] + np.float32(1e-3))
    filters = (conv["kernel"] * scale).transpose(3, 0, 1, 2)
    bias = (conv["bias"] - norm["moving_mean"]) * scale + norm["beta"]
    x = model.add("CONV_2D", 0, filters, bias, options=s.Conv2DOptionsT(0, 2, 2, 3))
    filters = depthwise["depthwise_kernel"].reshape(1, 3, 3, 8)
    options = s.DepthwiseConv2DOptionsT(1, 1, 1, 2)
    x = model.add("DEPTHWISE_CONV_2D", x, filters, depthwise["bias"], options=options)
    x = model.add("MEAN", x, [1, 2], options=s.ReducerOptionsT(False))
    x = model.add("FULLY_CONNECTED", x, dense["kernel"].T, dense["bias"])
    model.add("SOFTMAX", x, options=s.SoftmaxOptionsT(1.0))
    return model.save(tmp_path_factory.mktemp("converted"))


def nested(version):
    """Two models of each class, the first of which has no weights."""
    idle = [sequential([layer("RandomFlip", "flip")], "augmentation")]
    idle.append(functional([layer("GaussianNoise", "noise")], version, "noisy"))
    parts = [functional(SMALL[:2], version, "base"), sequential(SMALL[2:4], "more", None)]
    return functional([*idle, *parts, sequential(SMALL[4:], "head", None)], version)


WITHOUT_INPUT = [
    SMALL[0] | {"config": SMALL[0]["config"] | {"batch_input_shape": SHAPE}},
    *SMALL[1:],
]
FORMS = {
    "h5": (h5, nested(2)),
    "h5 from Keras 3": (partial(h5, version="3.7.0"), nested(3)),
    "h5 called .keras": (partial(h5, name="model.keras"), sequential(SMALL)),
    "a bare list": (h5, {"class_name": "Sequential", "config": WITHOUT_INPUT}),
    "keras": (archive, nested(3)),
    "keras from 2.13": (partial(archive, version="2.13.1"), nested(2)),
    "keras from Windows": (partial(archive, version="2.15.0", separator="\\"), nested(2)),
    "tfjs": (tfjs, nested(2)),
    "tfjs in 16 bits": (partial(tfjs, encoding="uint16"), sequential(WITHOUT_INPUT, shape=None)),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_matches_litert(form, converted, tmp_path):
    write, model = FORMS[form]
    assert_close(convlet.load(write(tmp_path, model, WEIGHTS)).run(X), LiteRT(converted).run(X))


def test_it_compiles_as_its_tflite_does_but_keeps_its_names(converted, tmp_path):
    ours, theirs = (
        prepare(path).layers for path in (tfjs(tmp_path, nested(2), WEIGHTS), converted)
    )
    steps = [[(x.op, x.algorithm, x.shape, x.schedule) for x in each] for each in (ours, theirs)]
    assert steps[0] == steps[1]
    assert {"conv", "depthwise", "pool", "dense"} <= {x.name for x in ours}


def test_files_that_keras_saved(data):
    references = json.loads((data / "keras" / "references.json").read_text())
    assert len(references) >= 14
    for name, known in references.items():
        path = data / "keras" / name / known["file"]
        if known["outputs"] is None:
            with pytest.raises(ConvletError, match="Lambda"):
                convlet.load(path)
            continue
        x = np.random.RandomState(0).uniform(0, 1, (2, *known["shape"])).astype("float32")
        actual = convlet.load(path, threads=1).run(x * known["scale"])
        assert_each_close(actual, np.array(known["outputs"]), floor=0)
        assert (formats.read(path).metadata.std == (1,)) == (known["scale"] == 255), name


def operation(kind, name, call, **config):
    return layer(kind, name, **config) | {"inbound_nodes": [call]}


def wrapped(function, source, **kwargs):
    return operation("TFOpLambda", function, [source, 0, 0, kwargs], function=function)


def keras_3(kind, name, *args, **config):
    return operation(kind, name, {"args": args, "kwargs": {}}, **config)


def early(op, source, constant):
    call, definition = [[source, 0, 0, {}]], {"op": op}
    return operation("TensorFlowOpLayer", op, call, node_def=definition, constants={"1": constant})


ALL, MEAN = {"class_name": "__ellipsis__"}, [-103.939, -116.779, -123.68]
REVERSED = {"start": None, "stop": None, "step": -1}
PREPROCESSING = {
    "Keras 2": [
        wrapped("math.truediv", "image", y=127.5),
        wrapped("math.subtract", "math.truediv", y=1),
    ],
    "TensorFlow 2.3": [early("RealDiv", "image", 127.5), early("Sub", "RealDiv", 1.0)],
    "Keras 3": [
        keras_3("TrueDivide", "a", tensor("image", 0, 0), 127.5),
        keras_3("Subtract", "b", tensor("a", 0, 0), 1.0),
    ],
    "Rescaling": [layer("Rescaling", "a", scale=[1 / 127.5] * 3, offset=-1)],
    "Normalization": [layer("Normalization", "a", axis=None, mean=127.5, variance=127.5**2)],
    "Caffe's in Keras 2": [
        wrapped("__operators__.getitem", "image", slice_spec=[ALL, REVERSED]),
        wrapped("nn.bias_add", "__operators__.getitem", bias=MEAN, data_format="NHWC"),
    ],
    "Caffe's in Keras 3": [
        *(keras_3("GetItem", f"c{c}", tensor("image", 0, 0), [ALL, c]) for c in range(3)),
        keras_3("Stack", "bgr", [tensor(f"c{c}", 0, 0) for c in (2, 1, 0)], axis=-1),
        keras_3(
            "Add", "a", tensor("bgr", 0, 0), {"class_name": "__tensor__", "config": {"value": MEAN}}
        ),
    ],
}


@pytest.mark.parametrize("form", PREPROCESSING)
def test_preprocessing_inside_the_model_runs_and_shows_the_range(form, tmp_path):
    graph = formats.read(tfjs(tmp_path, functional([*PREPROCESSING[form], *SMALL]), WEIGHTS))
    pixels = 128 + 40 * X
    seen = graph.named[PREPROCESSING[form][-1]["config"]["name"]]
    expected = pixels[..., ::-1] + MEAN if "Caffe" in form else pixels / 127.5 - 1
    assert_close(reference.evaluate(graph, pixels)[seen.tensor].transpose(seen.axes), expected)
    found = graph.metadata
    assert (found.mean, found.std, found.channels, found.resize) == ((0,), (1,), None, "stretch")


def test_a_model_that_does_not_rescale_shows_no_range(tmp_path):
    assert formats.read(tfjs(tmp_path, sequential(SMALL), WEIGHTS)).metadata.mean is None


def test_a_shared_layer_and_a_shared_model(tmp_path):
    double = functional([layer("Rescaling", "twice", scale=2)], name="double")
    calls = [[["image", 0, 0, {}]], [["shift", 0, 0, {}]]]
    layers = [
        layer("Rescaling", "shift", scale=1, offset=1)
        | {"inbound_nodes": [[["double", 1, 0, {}]], [["double", 2, 0, {}]]]},
        double | {"inbound_nodes": calls},
        operation("Subtract", "difference", [["shift", 1, 0, {}], ["shift", 0, 0, {}]]),
    ]
    assert_close(run(tfjs(tmp_path, functional(layers), {})), 2 * X + 2)


def test_hard_sigmoid_changed_in_keras_3(tmp_path):
    model = sequential([layer("Activation", "gate", activation="hard_sigmoid")])
    for version, slope in (("2.15.0", 0.2), ("3.0.0", 1 / 6)):
        assert_close(run(h5(tmp_path, model, {}, version)), np.clip(slope * X + 0.5, 0, 1))


def test_channels_first(converted, tmp_path):
    changes = {"data_format": "channels_first", "axis": 1}
    layers = [each | {"config": each["config"] | changes} for each in SMALL]
    path = tfjs(tmp_path, sequential(layers, shape=[None, 3, 8, 10]), WEIGHTS)
    assert_close(run(path, X.transpose(0, 3, 1, 2)), LiteRT(converted).run(X))


def test_an_open_size(tmp_path):
    shape = [None, None, None, 3]
    path = tfjs(tmp_path, sequential(SMALL, shape=shape), WEIGHTS)
    with pytest.raises(ConvletError, match="--size"):
        formats.read(path)
    assert formats.read(path, size=(12, 9)).input.tensor.shape == (1, 12, 9, 3)
    resizing = layer("Resizing", "r", height=9, width=7, interpolation="area")
    resizing["config"]["crop_to_aspect_ratio"] = True
    graph = formats.read(tfjs(tmp_path, sequential([resizing, *SMALL], shape=shape), WEIGHTS))
    assert (graph.input.tensor.shape, graph.metadata.resize) == ((1, 9, 7, 3), "fill")


@pytest.mark.parametrize(
    ("loss", "activation", "output"),
    [
        ("mse", "linear", "regression"),
        ({"class_name": "BinaryCrossentropy", "config": {}}, "linear", "sigmoid"),
        ("mean_squared_error", "softmax", None),
        ("categorical_crossentropy", "linear", None),
    ],
)
def test_the_loss_gives_the_kind_of_output(loss, activation, output, tmp_path):
    model = sequential([*SMALL[:-1], layer("Dense", "dense", use_bias=True, activation=activation)])
    assert formats.read(h5(tmp_path, model, WEIGHTS, loss=loss)).metadata.output == output


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_teachable_machine(encoding, tmp_path):
    path, beside = tfjs(tmp_path, *teachable()), tmp_path / "metadata.json"
    path.write_text(path.read_text(), encoding)
    beside.write_text('{"labels": ["café", "b", "c"]}', encoding)
    found = formats.read(path).metadata
    assert (found.mean, found.std, found.resize) == ((127.5,), (127.5,), "fill")
    assert found.labels == ("café", "b", "c")
    assert formats.companions(path) == sorted(set(tmp_path.iterdir()) - {path})


def test_code_is_refused_by_name(tmp_path):
    own = layer("Dense", "mine") | {"module": "my_layers"}
    layers = [layer("Lambda", "f", function=["4wEAAAA=", None, None]), layer("Patches", "p"), own]
    model = functional([*layers, wrapped("io.read_file", "mine")])
    message = r"Dense \(custom\), Lambda, Patches, tf.io.read_file\. Convlet never runs"
    with pytest.raises(ConvletError, match=message):
        formats.read(tfjs(tmp_path, model, {}))


def test_batch_statistics_are_refused(tmp_path):
    base = operation("Functional", "base", [["image", 0, 0, {"training": True}]])
    base["config"] = functional(SMALL, name="base")["config"]
    with pytest.raises(ConvletError, match=r"'norm'.*training=True"):
        formats.read(tfjs(tmp_path, functional([base]), WEIGHTS))


def test_a_file_with_only_weights_or_only_layers_is_refused(tmp_path):
    with h5py.File(path := h5(tmp_path, sequential(SMALL), WEIGHTS), "a") as file:
        del file.attrs["model_config"]
    with pytest.raises(ConvletError, match="only weights"):
        formats.read(path)
    (path := tmp_path / "model.json").write_text(json.dumps(sequential(SMALL)))
    with pytest.raises(ConvletError, match="no weights"):
        convlet.load(path)
    path.write_text('{"format": "graph-model", "modelTopology": {"node": []}}')
    with pytest.raises(ConvletError, match="graph model"):
        convlet.load(path)


@pytest.mark.parametrize("kind", ["link", "storage", "virtual"])
def test_no_other_file_is_opened(kind, tmp_path):
    other, key = (
        h5(tmp_path, sequential(SMALL), WEIGHTS, name="other.h5"),
        "model_weights/dense/dense/bias:0",
    )
    with h5py.File(path := h5(tmp_path, sequential(SMALL), WEIGHTS), "a") as file:
        del file[key]
        if kind == "link":
            file[key] = h5py.ExternalLink(other, key)
        elif kind == "storage":
            file.create_dataset(key, (3,), "f4", external=[(other, 0, 12)])
        else:
            (layout := h5py.VirtualLayout((3,), "f4"))[:] = h5py.VirtualSource(other, key, (3,))
            file.create_virtual_dataset(key, layout)
    with pytest.raises(ConvletError, match="external link"):
        formats.read(path)


def test_shards_lie_beside_the_model_and_are_whole(tmp_path):
    path, shard = tfjs(tmp_path, sequential(SMALL), WEIGHTS), tmp_path / "group1-shard2of2.bin"
    shard.write_bytes(shard.read_bytes()[:-1])
    with pytest.raises(ConvletError, match=f"{shard.name} is cut off"):
        formats.read(path)
    shard.unlink()
    with pytest.raises(ConvletError, match=f"{shard.name}', which is missing"):
        formats.read(path)
    path.write_text(path.read_text().replace('"group1', f'"../{tmp_path.name}/group1'))
    with pytest.raises(ConvletError, match="not a file beside it"):
        formats.read(path)


def test_an_endless_loop_in_the_hdf5_library_is_ended(tmp_path):
    """A string that is shorter in its heap than it says makes the library read zeros for ever."""
    content = bytearray((path := h5(tmp_path, sequential(SMALL), WEIGHTS)).read_bytes())
    content[content.index(b"GCOL") + 25] ^= 8
    path.write_bytes(content)
    with pytest.raises(ConvletError, match="damaged"):
        formats.read(path)


def test_a_huge_array_in_a_small_file(tmp_path):
    with h5py.File(path := h5(tmp_path, sequential(SMALL), WEIGHTS), "a") as file:
        file.create_dataset("model_weights/huge", (1 << 36,), "f4")
    with pytest.raises(ConvletError, match="damaged"):
        formats.read(path)


def test_h5py_is_never_imported_by_the_program(tmp_path):
    path = h5(tmp_path, sequential(SMALL), WEIGHTS)
    code = f"import sys, convlet; convlet.load({str(path)!r}); sys.exit('h5py' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_weights_that_tensorflow_1_numbered(converted, tmp_path):
    with h5py.File(path := h5(tmp_path, nested(2), WEIGHTS), "a") as file:
        file.move("model_weights/base/conv", "model_weights/base/conv_1")
    assert_close(run(path), LiteRT(converted).run(X))


def test_any_value_in_the_configuration_may_be_wrong(tmp_path):
    """Changed bytes seldom leave valid JSON, so these changes are made to its values."""
    wrong = [None, True, -1, 0, 3, 1.5, 1 << 40, "", "conv", [], [[]], [1, 2, 3], {}]
    inside = [*PREPROCESSING["Caffe's in Keras 3"], *SMALL]
    rng, refused = random.Random(0), 0
    for model in nested(2), functional(inside, 3):
        text = (path := tfjs(tmp_path, model, WEIGHTS)).read_text()
        for _ in range(ROUNDS):
            holder, key = rng.choice([*slots(content := json.loads(text))])
            holder[key] = rng.choice(wrong)
            path.write_text(json.dumps(content))
            try:
                optimize(formats.read(path))
            except ConvletError:
                refused += 1
    assert refused > ROUNDS / 2


def slots(holder):
    for key, value in holder.items() if isinstance(holder, dict) else enumerate(holder):
        yield holder, key
        if isinstance(value, dict | list):
            yield from slots(value)
