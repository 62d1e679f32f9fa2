"""Reads a model file into a Graph. Each format's importer is imported on first use."""

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path

import numpy as np

from convlet.errors import ConvletError
from convlet.formats.identify import Format, identify, metadata_file, weights_file
from convlet.formats.limits import check_limits
from convlet.graph import Graph

# What parsers, and arithmetic on the numbers they give, raise on a damaged file.
_PARSE_ERRORS = (
    *(ArithmeticError, AttributeError, LookupError, RecursionError),
    *(StopIteration, TypeError, ValueError, struct.error),
)


def read(path: Path, weights: Path | None = None, size: tuple[int, int] | None = None) -> Graph:
    """`weights` is for Caffe and ncnn. `size` is (height, width), where the file leaves it open."""
    kind = identify(path)
    second = weights_file(path, kind, weights)
    with _errors_naming(path, kind), np.errstate(all="ignore"):
        graph = _import(kind, path, second, size)
        check_limits(graph)
    return graph


def companions(path: Path, weights: Path | None = None) -> list[Path]:
    """Every other file that the model needs: its weights and metadata, or ONNX's external data."""
    kind = identify(path)
    if second := weights_file(path, kind, weights):
        return [second, *filter(None, [metadata_file(path, kind)])]
    with _errors_naming(path, kind):
        if kind == "ONNX":
            from convlet.formats import onnx

            return onnx.companions(path)
        if kind == "TensorFlow.js":
            from convlet.formats.keras.containers import tfjs_companions

            return tfjs_companions(path)
    return []


def _import(kind: Format, path: Path, weights: Path | None, size: tuple[int, int] | None) -> Graph:
    importer = import_module(f"{__name__}.{'keras' if kind == 'TensorFlow.js' else kind.lower()}")
    two_files = kind in ("Caffe", "ncnn")
    graph: Graph = importer.read(path, weights, size) if two_files else importer.read(path, size)
    return graph


@contextmanager
def _errors_naming(path: Path, kind: Format) -> Iterator[None]:
    """Makes every failure a ConvletError that names the file."""
    try:
        yield
    except ConvletError as error:
        if path.name in str(error):
            raise
        raise ConvletError(f"{path}: {error}") from None
    except OSError as error:
        raise ConvletError(f"cannot read {error.filename or path}: {error.strerror}") from None
    except MemoryError:
        raise ConvletError(f"there is not enough memory to load {path}") from None
    except _PARSE_ERRORS as error:
        raise ConvletError(
            f"{path} is a damaged or incomplete {kind} file; download or export it again"
        ) from error
