"""Small Keras models in each container, laid out as Keras and TensorFlow.js lay them out."""

import io
import json
import re
import zipfile
from collections import Counter

import h5py
import numpy as np

from tests.formats.peers import noise

SHAPE = [None, 8, 10, 3]


def layer(kind, name, **config):
    return {"class_name": kind, "config": {"name": name, **config}}


def conv(kind, name, **config):
    return layer(kind, name, **{"use_bias": True, "padding": "same", "strides": [1, 1]} | config)


SMALL = [
    conv("Conv2D", "conv", strides=[2, 2]),
    layer("BatchNormalization", "norm", axis=[3], epsilon=1e-3, center=True, scale=False),
    layer("ReLU", "relu", max_value=6.0),
    conv("DepthwiseConv2D", "depthwise", padding="valid"),
    layer("Dropout", "dropout", rate=0.5),
    layer("GlobalAveragePooling2D", "pool"),
    layer("Dense", "dense", use_bias=True, activation="softmax"),
]
WEIGHTS = {
    "conv": {"kernel": noise(3, 3, 3, 4), "bias": noise(4)},
    "norm": {"beta": noise(1, 4)[0], "moving_mean": noise(4), "moving_variance": 1 + noise(4) ** 2},
    "depthwise": {"depthwise_kernel": noise(3, 3, 4, 2) / 8, "bias": noise(8)},
    "dense": {"kernel": noise(8, 3), "bias": noise(3)},
}


def sequential(layers, name="sequential", shape=SHAPE):
    first = [layer("InputLayer", f"{name}_input", batch_input_shape=shape)] if shape else []
    return layer("Sequential", name, layers=[*first, *layers])


def functional(layers, version=2, name="model", shape=SHAPE):
    """A chain. A layer may bring `inbound_nodes` of its own."""
    key = "batch_shape" if version == 3 else "batch_input_shape"
    chain = [layer("InputLayer", "image", **{key: shape}) | {"name": "image", "inbound_nodes": []}]
    for each in layers:
        last = chain[-1]
        source = [last["name"], int(version == 2 and "layers" in last["config"]), 0]
        call = {"args": [tensor(*source)], "kwargs": {}} if version == 3 else [[*source, {}]]
        chain.append({"name": each["config"]["name"], "inbound_nodes": [call], **each})
    ends = [[chain[0]["name"], 0, 0], [chain[-1]["name"], 0, 0]]
    inputs, outputs = ends if version == 3 else ([end] for end in ends)
    return layer("Functional", name, layers=chain, input_layers=inputs, output_layers=outputs)


def tensor(*history):
    return {"class_name": "__keras_tensor__", "config": {"keras_history": list(history)}}


def teachable():
    """Teachable Machine's structure and names, around a small backbone."""
    backbone = functional(SMALL[:4], name="model1")
    head = [layer("Dense", "dense_Dense1", use_bias=True, activation="softmax")]
    parts = [sequential([backbone, SMALL[5]], "sequential_1", None)]
    model = sequential([*parts, sequential(head, "sequential_3", None)], "sequential_4", None)
    return model, WEIGHTS | {"dense_Dense1": WEIGHTS["dense"]}


def _owners(model, weights):
    """Each layer that has weights, as its path of layers from the top."""
    config = model["config"]
    for each in config if isinstance(config, list) else config["layers"]:
        if "layers" in each["config"]:
            yield from ([each, *path] for path in _owners(each, weights))
        elif each["config"]["name"] in weights:
            yield [each]


def h5(folder, model, weights, version="2.4.0", name="model.h5", loss=None):
    with h5py.File(folder / name, "w") as file:
        file.attrs.update(model_config=json.dumps(model), keras_version=version)
        file.attrs["training_config"] = json.dumps({"loss": loss})
        for path in _owners(model, weights):
            top, owner = path[0]["config"]["name"], path[-1]["config"]["name"]
            for key, array in weights[owner].items():
                key = key.removeprefix("depthwise_") if version[0] == "3" else f"{key}:0"
                file[f"model_weights/{top}/{'model/' * (version[0] == '3')}{owner}/{key}"] = array
    return folder / name


def archive(folder, model, weights, version="3.7.0", separator="/"):
    old = version.startswith("2.13")

    def store(file, prefix, model):
        counts = Counter()
        for each in model["config"]["layers"]:
            kind = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", each["class_name"]).lower()
            group = prefix + ("_layer_checkpoint_dependencies" if old else "layers") + separator
            group += f"{kind}_{counts[kind]}" if counts[kind] else kind
            before = len(file)
            if "layers" in each["config"]:
                store(file, group + separator, each)
            for number, array in enumerate(weights.get(each["config"]["name"], {}).values()):
                file[f"{group}/vars/{number}"] = array
            counts[kind] += 1 + (old and len(file) > before)
        return file

    with h5py.File(content := io.BytesIO(), "w") as file:
        file.update(store({}, "", model))
    with zipfile.ZipFile(folder / "model.keras", "w") as file:
        file.writestr(zipfile.ZipInfo("metadata.json"), json.dumps({"keras_version": version}))
        file.writestr(zipfile.ZipInfo("config.json"), json.dumps(model))
        file.writestr(zipfile.ZipInfo("model.weights.h5"), content.getvalue())
    return folder / "model.keras"


def tfjs(folder, model, weights, encoding=None):
    """The weights are in reverse, and in two shards that part in the middle of one."""
    entries, content = [], b""
    for path in reversed([*_owners(model, weights)]):
        for key, array in weights[owner := path[-1]["config"]["name"]].items():
            entries.append({"name": f"{owner}/{key}", "shape": array.shape, "dtype": "float32"})
            if encoding == "uint16":
                low, step = float(array.min()), float(np.ptp(array)) / 65535
                entries[-1]["quantization"] = {"dtype": encoding, "min": low, "scale": step}
                array = np.rint((array - low) / step).astype(encoding)
            content += array.tobytes()
    shards = {"group1-shard1of2": content[:101], "group1-shard2of2.bin": content[101:]}
    for name, part in shards.items():
        (folder / name).write_bytes(part)
    manifest = [{"paths": [*shards], "weights": entries}]
    (folder / "model.json").write_text(
        json.dumps({"modelTopology": model, "weightsManifest": manifest})
    )
    return folder / "model.json"
