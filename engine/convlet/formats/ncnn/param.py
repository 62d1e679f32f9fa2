"""The graph file of an ncnn model, as text (.param) or binary (.param.bin)."""

import struct
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np

from convlet.errors import ConvletError
from convlet.formats.identify import NCNN_MAGIC

UNSET = -233  # ncnn's mark for "none", "the rest" and "the end"
_ARRAY, _STRING = -23300, -23400  # less the id, these are the keys of an array and a string

# A binary file gives each layer's type as its position here.
_KINDS = """AbsVal ArgMax BatchNorm Bias BNLL Concat Convolution Crop Deconvolution Dropout Eltwise
    ELU Embed Exp Flatten InnerProduct Input Log LRN MemoryData MVN Pooling Power PReLU Proposal
    Reduction ReLU Reshape ROIPooling Scale Sigmoid Slice Softmax Split SPP TanH Threshold Tile RNN
    LSTM BinaryOp UnaryOp ConvolutionDepthWise Padding Squeeze ExpandDims Normalize Permute PriorBox
    DetectionOutput Interp DeconvolutionDepthWise ShuffleChannel InstanceNorm Clip Reorg
    YoloDetectionOutput Quantize Dequantize Yolov3DetectionOutput PSROIPooling ROIAlign Packing
    Requantize Cast HardSigmoid SELU HardSwish Noop PixelShuffle DeepCopy Mish StatisticsPooling
    Swish Gemm GroupNorm LayerNorm Softplus GRU MultiHeadAttention GELU Convolution1D Pooling1D
    ConvolutionDepthWise1D Convolution3D ConvolutionDepthWise3D Pooling3D MatMul Deconvolution1D
    DeconvolutionDepthWise1D Deconvolution3D DeconvolutionDepthWise3D Einsum DeformableConv2D GLU
    Fold Unfold GridSample CumulativeSum CopyTo Erf Diag CELU Shrink RMSNorm Spectrogram
    InverseSpectrogram Flip SDPA"""


@dataclass(frozen=True)
class Spec:
    """One layer. Parameters go by number, and only their reader knows their type."""

    kind: str
    name: str
    inputs: list[str]
    outputs: list[str]
    params: dict[int, str | bytes]  # comma-separated text, or four bytes for each value

    def integers(self, key: int) -> list[int]:
        raw = self.params.get(key, b"")
        if isinstance(raw, str):
            return [int(float(item)) for item in raw.split(",") if item]
        return list(np.frombuffer(raw, "<i4").tolist())

    def reals(self, key: int) -> list[float]:
        raw = self.params.get(key, b"")
        if isinstance(raw, str):
            return [float(item) for item in raw.split(",") if item]
        return list(np.frombuffer(raw, "<f4").tolist())

    def integer(self, key: int, default: int = 0) -> int:
        return next(iter(self.integers(key)), default)

    def real(self, key: int, default: float = 0.0) -> float:
        return next(iter(self.reals(key)), default)

    def text(self, key: int) -> str:
        raw = self.params.get(key, "")
        return raw if isinstance(raw, str) else raw.decode()

    def refuse(self, key: int, feature: str) -> None:
        if self.params.get(key, "") not in ("", "0", bytes(4)):
            raise ConvletError(f"{feature} is not supported")


def parse(content: bytes) -> list[Spec]:
    if content.startswith(NCNN_MAGIC.to_bytes(4, "little")):
        words = (content[i : i + 4] for i in range(4, len(content) - 3, 4))
        count, _ = _numbers(words, 2)
        return [_binary_layer(words, i) for i in range(count)]
    lines = [line.split() for line in content.decode("utf-8-sig").splitlines() if line.strip()]
    if lines[0] != [str(NCNN_MAGIC)]:
        raise ValueError("no ncnn magic number")
    count = int(lines[1][0])
    # ncnn reads as many layers as the header says. People shorten graphs by lowering that number.
    if not 0 < count <= len(lines) - 2:
        raise ConvletError(f"the header promises {count} layers, but {len(lines) - 2} follow")
    return [_text_layer(*line) for line in lines[2 : 2 + count]]


def _text_layer(kind: str, name: str, inputs: str, outputs: str, *rest: str) -> Spec:
    reads, blobs = int(inputs), int(inputs) + int(outputs)
    if not 0 <= reads < blobs <= len(rest):
        raise ConvletError(
            f"layer {name!r} does not name its {inputs} inputs and {outputs} outputs"
        )
    params: dict[int, str | bytes] = {}
    for pair in rest[blobs:]:
        key, _, text = pair.partition("=")
        if int(key) <= _ARRAY:
            count, _, text = text.partition(",")
            params[_ARRAY - int(key)] = ",".join(text.split(",")[: int(count)])
        else:
            params[int(key)] = text
    return Spec(kind, name, list(rest[:reads]), list(rest[reads:blobs]), params)


def _binary_layer(words: Iterator[bytes], position: int) -> Spec:
    """Layers have no names here, and blobs have numbers."""
    number, reads, writes = _numbers(words, 3)
    kind = dict(enumerate(_KINDS.split())).get(number, f"layer type {number}")
    inputs, outputs = ([str(blob) for blob in _numbers(words, n)] for n in (reads, writes))
    params: dict[int, str | bytes] = {}
    while (key := _numbers(words, 1)[0]) != UNSET:
        if key <= _STRING:
            params[_STRING - key] = _take(words, -(-_numbers(words, 1)[0] // 4))
        elif key <= _ARRAY:
            params[_ARRAY - key] = _take(words, _numbers(words, 1)[0])
        else:
            params[key] = _take(words, 1)
    return Spec(kind, f"{kind}_{position}", inputs, outputs, params)


def _take(words: Iterator[bytes], count: int) -> bytes:
    return b"".join(islice(words, count))


def _numbers(words: Iterator[bytes], count: int) -> tuple[int, ...]:
    return struct.unpack(f"<{count}i", _take(words, count))
