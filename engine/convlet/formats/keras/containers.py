"""The three containers of a Keras model: `.h5`, `.keras`, and TensorFlow.js's model.json."""

import json
import lzma
import math
import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from convlet.errors import ConvletError
from convlet.formats import class_names
from convlet.formats.keras import hdf5
from convlet.formats.keras.weights import ByClass, ByName, Weights
from convlet.graph import Array
from convlet.system.text import MAX_BYTES, read_text

Config: TypeAlias = dict[str, Any]

_BAD_ARCHIVE = (EOFError, OSError, RuntimeError, lzma.LZMAError, zipfile.BadZipFile, zlib.error)
_SAVE_WHOLE = 'Build the model in Keras, load its weights, and run model.save("model.keras")'
_TFJS_TYPES = {"float32": "<f4", "int32": "<i4", "bool": "u1"}
_TFJS_QUANTISED = {"uint8": "u1", "uint16": "<u2", "float16": "<f2"}


@dataclass(frozen=True)
class Saved:
    model: Config  # with "class_name" and "config"
    weights: Weights
    version: str  # of Keras
    loss: Any = None  # as it was compiled
    labels: tuple[str, ...] | None = None


def read_h5(path: Path) -> Saved:
    attributes, arrays = hdf5.read(path)
    if "model_config" not in attributes:
        raise ConvletError(f"it holds only weights, and no layers. {_SAVE_WHOLE}")
    if attributes.get("backend") == "theano" or attributes.get("keras_version", "")[:2] == "1.":
        raise ConvletError("it is from Keras 1 or Theano. Load it in Keras 2, and save it again")
    prefix = "model_weights/"
    own = {key.removeprefix(prefix): a for key, a in arrays.items() if key.startswith(prefix)}
    return Saved(
        _parse(attributes["model_config"]),
        ByName(own, grouped=True),
        attributes.get("keras_version", "2"),
        _parse(attributes.get("training_config", "{}")).get("loss"),
    )


def read_archive(path: Path) -> Saved:
    try:
        with zipfile.ZipFile(path) as archive:
            model, about = (
                _parse(archive.open(name).read(MAX_BYTES))
                for name in ("config.json", "metadata.json")
            )
    except _BAD_ARCHIVE as error:
        raise ValueError(error) from error
    _, arrays = hdf5.read(path, "model.weights.h5")
    loss = (model.get("compile_config") or {}).get("loss")
    return Saved(model, ByClass(arrays), str(about["keras_version"]), loss)


def read_tfjs(path: Path) -> Saved:
    content = _model_json(path)
    arrays: dict[str, Array] = {}
    for group in content["weightsManifest"]:
        stored = memoryview(b"".join(shard.read_bytes() for shard in _shards(path, group)))
        for entry in group["weights"]:
            arrays[entry["name"]], size = _decode(entry, stored, path, group)
            stored = stored[size:]
    topology = content["modelTopology"]
    return Saved(
        topology.get("model_config", topology),
        ByName(arrays, grouped=False),
        str(topology.get("keras_version")),
        (topology.get("training_config") or {}).get("loss"),
        _labels(path),
    )


def tfjs_companions(path: Path) -> list[Path]:
    """The shards of the weights, and Teachable Machine's metadata."""
    groups = _model_json(path)["weightsManifest"]
    shards = [shard for group in groups for shard in _shards(path, group)]
    return [*shards, *filter(Path.is_file, [path.with_name("metadata.json")])]


def _model_json(path: Path) -> Config:
    content = _parse(read_text(path))
    if "class_name" in content:
        raise ConvletError(f"it holds only a Keras model's layers, and no weights. {_SAVE_WHOLE}")
    if "node" in content["modelTopology"]:
        raise ConvletError(
            "it is a TensorFlow.js graph model, and Convlet reads layers models. Give the Keras "
            "or TFLite file of the same network"
        )
    return content


def _shards(path: Path, group: Config) -> list[Path]:
    names = [name.removeprefix("./") for name in group["paths"]]
    if len(set(names)) < len(names):
        raise ValueError("a shard is listed twice")
    for name in names:
        if "/" in name or not name.isprintable():
            raise ConvletError(f"it keeps weights in {name!r:.100}, which is not a file beside it")
        if not (path.parent / name).is_file():
            raise ConvletError(f"it keeps weights in {name!r:.100}, which is missing beside it")
    return [path.with_name(name) for name in names]


def _decode(entry: Config, stored: memoryview, path: Path, group: Config) -> tuple[Array, int]:
    """The array at the start of `stored`, and its size there. `dtype` is its type once decoded."""
    encoding = entry.get("quantization")
    dtype = _TFJS_QUANTISED[encoding["dtype"]] if encoding else _TFJS_TYPES[entry["dtype"]]
    size = math.prod(map(int, entry["shape"])) * np.dtype(dtype).itemsize
    if not 0 <= size <= len(stored):
        raise ConvletError(
            f"{group['paths'][-1]} is cut off, or is another model's: it ends before "
            f"{entry['name']!r:.100} of {path.name} does"
        )
    array = np.frombuffer(stored[:size], dtype).reshape(entry["shape"])
    if encoding and array.dtype.kind == "u":
        array = array * float(encoding["scale"]) + float(encoding["min"])
    return np.asarray(array, np.float32), size


def _labels(path: Path) -> tuple[str, ...] | None:
    """Metadata that cannot be read counts as absent."""
    if not (beside := path.with_name("metadata.json")).is_file():
        return None
    try:
        return class_names.from_json(json.loads(read_text(beside))["labels"])
    except (ConvletError, LookupError, RecursionError, TypeError, ValueError):
        return None


def _parse(text: str | bytes) -> Config:
    content: Config = json.loads(text, object_hook=_plain)
    return content


def _plain(table: Config) -> Any:
    """Python's own values for those that Keras wraps, since JSON lacks them."""
    match table:
        case {"class_name": "__tuple__" | "TensorShape", "items": items}:
            return items
        case {"class_name": "__tuple__" | "__tensor__" | "__numpy__", "config": {"value": value}}:
            return value
        case {"class_name": "__tuple__", "config": value} | {"type": "ndarray", "value": value}:
            return value
        case {"class_name": "__ellipsis__"}:
            return ...
        case {"class_name": "__slice__" | "slice", "config": bounds}:
            return bounds
        case {"start": start, "stop": stop, "step": step}:
            return slice(start, stop, step)
    return table
