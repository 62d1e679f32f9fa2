"""The .bin file of an ncnn model: every layer's arrays in turn, with no index."""

import math
from pathlib import Path

import numpy as np

from convlet.errors import ConvletError
from convlet.formats.importing import no_weights
from convlet.graph import Array
from convlet.graph.layout import check_shape

_FLOAT32_TAGS = (0, 0x0002C056)
_FLOAT16_TAG = 0x01306B47
_INT8_TAG = 0x000D4B38
_MISMATCH = "It is incomplete or damaged, or belongs to another graph"


class WeightStream:
    def __init__(self, path: Path | None) -> None:
        self._name = path.name if path else None
        self._content = path.read_bytes() if path else b""
        self._position = 0

    def plain(self, *shape: int) -> Array:
        """Biases and other small arrays are always float32."""
        return self._next("<f4", math.prod(check_shape(shape))).reshape(shape)

    def tagged(self, *shape: int) -> Array:
        """Large arrays start with a tag for their encoding. They come as float32, or as int8."""
        tag, count = self._next("<u4", 1).item(), math.prod(check_shape(shape))
        if tag in _FLOAT32_TAGS:
            return self.plain(*shape)
        if tag == _FLOAT16_TAG:
            return self._next("<f2", count).astype(np.float32).reshape(shape)
        if tag == _INT8_TAG:
            return self._next("i1", count).reshape(shape)
        palette = self.plain(256)
        return palette[self._next("u1", count)].reshape(shape)

    def close(self) -> None:
        """Checks that only zero padding is left: the one sign that the weights fit the graph."""
        unread = len(self._content) - self._position
        if self._content.count(0, self._position) < unread:
            raise ConvletError(f"{self._name} has {unread} bytes too many. {_MISMATCH}")

    def _next(self, dtype: str, count: int) -> Array:
        if self._name is None:
            raise no_weights(".bin")
        start, size = self._position, np.dtype(dtype).itemsize * count
        if start + size > len(self._content):
            raise ConvletError(f"{self._name} ends before its weights do. {_MISMATCH}")
        self._position += -(-size // 4) * 4
        return np.frombuffer(self._content, dtype, count, start)
