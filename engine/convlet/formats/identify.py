"""Tells a file's format from its first bytes, and names the files that people pass by mistake."""

import re
import zipfile
from pathlib import Path
from typing import Literal, TypeAlias

from convlet.errors import ConvletError
from convlet.formats import pytorch_files

Format: TypeAlias = Literal["ONNX", "TFLite", "Keras", "TensorFlow.js", "Caffe", "ncnn"]

NCNN_MAGIC = 7767517
_HEAD_BYTES = 1 << 16
_ZIP = b"PK\x03\x04"
_SUFFIXES: dict[str, Format] = {
    ".onnx": "ONNX",
    ".tflite": "TFLite",
    ".prototxt": "Caffe",
    ".param": "ncnn",
    ".keras": "Keras",
    ".h5": "Keras",
    ".hdf5": "Keras",
}
_KERAS_JSON = rb'[\s\xbb-\xff]*\{.*"(modelTopology|weightsManifest|class_name)"'
_WEIGHTS_SUFFIXES = {"Caffe": ".caffemodel", "ncnn": ".bin"}

_TENSORFLOW = (
    "a TensorFlow graph. Export it to TFLite: "
    "tf.lite.TFLiteConverter.from_saved_model(folder).convert(), and save the bytes as model.tflite"
)
_OPENVINO = "in OpenVINO's own format, IR. Pass the model that it was converted from"
_ORT = "in ONNX Runtime's own format. Pass the .onnx file that it was converted from"
_ARCHIVE = "an archive. Unpack it and pass the model file inside"

# Files that are no use either as a model or as weights, by how they begin.
_MISTAKES = {
    rb"version https://git-lfs": (
        "a Git LFS pointer, not the file that it stands for. "
        "Run `git lfs pull`, or download the file itself"
    ),
    rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype html|html|head|body|!--)": (
        "an HTML page, probably an error or login page saved by a failed download. "
        "Download it again, from the link to the raw file"
    ),
    rb"(<\?xml[^>]*>)?\s*<net\s": _OPENVINO,
    rb"\x1f\x8b\x08|\xfd7zXZ|7z\xbc\xaf|.{257}ustar": _ARCHIVE,
    rb'.{4}\0{4}\{\s*"': (
        "a safetensors file, which holds weights but no graph. "
        "Pass the folder that has it and its config.json"
    ),
    rb".{4}ORTM": _ORT,
    rb"\xff\xd8\xff[\xdb-\xef]|\x89PNG\r\n": "an image, not a model",
}
_MISTAKEN_SUFFIXES = {
    ".caffemodel": "the weights of a Caffe model. Pass the .prototxt, and this file as --weights",
    ".bin": (
        "weights without a graph. For ncnn, pass the .param, and this file as --weights. "
        "For TensorFlow.js, pass model.json"
    ),
    ".ort": _ORT,
    ".pb": _TENSORFLOW,
    **dict.fromkeys((".pt", ".pth"), "a damaged PyTorch checkpoint. Download it again"),
}


def identify(path: Path) -> Format:
    """The content decides. The name only says which importer reports on a damaged file."""
    head = _checked_head(path)
    if not head:
        raise ConvletError(f"{path} is empty. Download or export it again")
    if head[4:8] == b"TFL3":
        return "TFLite"
    if head.startswith((b"\x89HDF\r\n", _ZIP)):
        return "Keras"
    # Without its zeros, UTF-16 reads as ASCII does.
    if re.match(_KERAS_JSON, head.replace(b"\0", b""), re.DOTALL):
        return "TensorFlow.js"
    if re.match(rb"(\xef\xbb\xbf)?\s*%d\s" % NCNN_MAGIC, head):
        return "ncnn"
    if head.startswith(NCNN_MAGIC.to_bytes(4, "little")):
        return "ncnn"
    if b"\0" not in head and re.search(rb"(?m)^[ \t]*layers?[\s:]{0,99}\{", head):
        return "Caffe"
    suffix = path.suffix.lower()
    if suffix in _SUFFIXES:
        return _SUFFIXES[suffix]
    # ONNX has no magic number, but starts with its version. So does TensorFlow's SavedModel, at 1.
    if re.match(rb"\x08[\x03-\x1f][\x12\x1a\x22\x28\x32\x3a\x42]", head):
        return "ONNX"
    if suffix == ".bin" and path.with_suffix(".xml").is_file():
        raise ConvletError(f"{path} is {_OPENVINO}")
    mistake = _MISTAKEN_SUFFIXES.get(suffix, "not an ONNX, TFLite, Keras, Caffe or ncnn model")
    raise ConvletError(f"{path} is {mistake}")


def weights_file(path: Path, kind: Format, given: Path | None) -> Path | None:
    """The second file of a Caffe or ncnn model: the one given, or the one with the same stem."""
    if kind not in _WEIGHTS_SUFFIXES:
        if given:
            raise ConvletError(f"{path} is {kind}, which holds its own weights; leave out {given}")
        return None
    stem = Path(path.name.removesuffix(".bin")).stem
    weights = given or path.with_name(stem + _WEIGHTS_SUFFIXES[kind])
    if not given and (weights == path or not weights.exists()):
        return None  # the importer says so, after it has listed any unsupported operators
    _checked_head(weights)
    return weights


def metadata_file(path: Path, kind: Format) -> Path | None:
    """What Ultralytics writes beside an ncnn model, which has no room for it."""
    beside = path.with_name("metadata.yaml")
    return beside if kind == "ncnn" and beside.is_file() else None


def _checked_head(path: Path) -> bytes:
    try:
        if path.exists() and not path.is_file():
            raise ConvletError(f"{path} is not a regular file")
        with path.open("rb") as file:
            head = file.read(_HEAD_BYTES)
    except OSError as error:
        raise ConvletError(f"cannot read {path}: {error.strerror}") from None
    if mistake := pytorch_files.describe(path):
        raise ConvletError(f"{path} is {mistake}")
    if is_plain_archive(path):
        raise ConvletError(f"{path} is {_ARCHIVE}, or give it to `convlet add`")
    for pattern, mistake in _MISTAKES.items():
        if re.match(pattern, head, re.DOTALL):
            raise ConvletError(f"{path} is {mistake}")
    return head


def is_plain_archive(path: Path) -> bool:
    """Whether it is a ZIP archive, and not one that is a model file itself."""
    try:
        with path.open("rb") as file:
            zipped = file.read(len(_ZIP)) == _ZIP
    except OSError:
        return False
    return zipped and not pytorch_files.describe(path) and not _is_keras_archive(path)


def _is_keras_archive(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return {"config.json", "model.weights.h5"} <= set(archive.namelist())
    except (zipfile.BadZipFile, NotImplementedError, OSError, ValueError):
        raise ConvletError(f"{path} is a damaged ZIP archive. Download it again") from None
