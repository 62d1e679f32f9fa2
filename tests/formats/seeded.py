"""Seeded weight files for Caffe and ncnn graphs.

The importer is run once to learn which arrays a graph needs. The files are then written here, and
read by the peer for itself, so an array that the importer misplaces still shows in the outputs.
"""

import math
import struct
from unittest import mock

import numpy as np

from convlet.formats import caffe, ncnn
from convlet.formats.caffe.layers import Layer

_POOL = np.random.default_rng(0).uniform(-1, 1, 1_000_003).astype(np.float32)


def _uniform(shape, seed, low, high):
    """Cut from one pool: drawing VGG's 138 million weights would take longer than running it."""
    pool = np.roll(_POOL, 7919 * seed)[: math.prod(shape)]
    return np.resize(pool * ((high - low) / 2) + (high + low) / 2, shape)


def _matrix(shape, seed, gain):
    bound = gain * math.sqrt(3 / math.prod(shape[1:]))
    return _uniform(shape, seed, -bound, bound)


def _varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def _field(number, *parts):
    """A length-delimited protobuf field, in pieces."""
    return [_varint(number << 3 | 2), _varint(sum(map(len, parts))), *parts]


def write_caffemodel(prototxt, path, legacy=False):
    needs = {}

    def record(layer, index, *shape):
        shape = shape or (4,)  # PReLU takes what it finds; the tests give it four channels
        is_scale = layer.spec.type == "Scale" and len(shape) > 1
        needs[layer.spec.name, index] = (
            layer.spec.type,
            (math.prod(shape),) if is_scale else shape,
        )
        return np.ones(shape, np.float32)

    path.write_bytes(b"")
    with mock.patch.object(Layer, "blob", record):
        caffe.read(prototxt, path)
    layers = {}
    for seed, ((name, index), (kind, shape)) in enumerate(sorted(needs.items())):
        if len(shape) > 1:
            array = _matrix(shape, seed, 1.3)
        elif (kind, index) in (("BatchNorm", 1), ("BatchNorm", 2), ("Scale", 0)):
            array = _uniform(shape, seed, 0.6, 1.1)
        else:
            array = _uniform(shape, seed, -0.1, 0.1)
        dims = _field(7, *_field(1, *map(_varint, shape)))
        blob = _field(6 if legacy else 7, *_field(5, array.ravel().view(np.uint8)), *dims)
        layers.setdefault(name, []).extend(blob)
    with path.open("wb") as file:
        for name, blobs in layers.items():
            title = _field(4 if legacy else 1, name.encode())
            file.writelines(_field(2 if legacy else 100, *title, *blobs))
    return path


class _Writer:
    """Stands in for the importer's stream of weights, and writes what it is asked for."""

    def __init__(self, file, encoding):
        self.file, self.encoding = file, encoding

    def plain(self, *shape):
        low, high = (-0.1, 0.1) if len(shape) == 1 else (0.5, 1.5)
        array = _uniform(shape, self.file.tell(), low, high)
        self.file.write(array)
        return array

    def tagged(self, *shape):
        array = _matrix(shape, self.file.tell(), 1.2)
        if self.encoding == "palette":
            palette = np.linspace(array.min(), array.max(), 256, dtype=np.float32)
            tag, content = 1, palette.tobytes() + palette.searchsorted(array).astype("u1").tobytes()
        else:
            tag = {"float32": 0, "float16": 0x01306B47}[self.encoding]
            content = array.astype(self.encoding).tobytes()
        self.file.writelines([struct.pack("<I", tag), content, bytes(-len(content) % 4)])
        return array

    def close(self):
        pass


def write_ncnn_weights(param, path, encoding="float32", size=None):
    with (
        path.open("wb") as file,
        mock.patch.object(ncnn, "WeightStream", lambda _: _Writer(file, encoding)),
    ):
        ncnn.read(param, path, size)
    return path
