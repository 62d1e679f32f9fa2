"""Labels and normalisation from TFLite metadata: a flatbuffer, and a ZIP archive after the model.

Metadata that cannot be read counts as absent, and the user is then asked for what it would give.
"""

import io
import lzma
import math
import re
import struct
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import TypeAlias

from flatbuffers import number_types
from flatbuffers.table import Table

from convlet.formats import teachable, ultralytics
from convlet.formats.tflite.file import File
from convlet.graph import Metadata

# Field numbers and enumerators of the metadata schema, for which no light package exists.
_MODEL_SUBGRAPHS = 3
_SUBGRAPH_INPUTS, _SUBGRAPH_OUTPUTS = 2, 3
_TENSOR_PROCESS_UNITS, _TENSOR_FILES = 4, 6
_UNIT_KIND, _UNIT_OPTIONS, _NORMALISATION = 0, 1, 1
_MEAN, _STD = 0, 1
_FILE_NAME, _FILE_KIND, _FILE_LOCALE, _AXIS_LABELS = 0, 2, 3, 2

_Names: TypeAlias = tuple[str, ...]

# What TensorFlow 2's converter calls a Keras model's output. Edge Impulse's models are such too.
_FROM_KERAS = re.compile(r"StatefulPartitionedCall(_\d+)?:\d+$|Identity(_\d+|_int8)?$")
_FROM_PYTORCH = re.compile(r"(args|inputs)_0")  # the input, as its converters to TFLite call it

_MAX_LABEL_BYTES = 16 << 20
_BAD_TABLE = (IndexError, StopIteration, TypeError, ValueError, struct.error)
_BAD_ARCHIVE = (
    *(EOFError, KeyError, OSError, OverflowError, RuntimeError),
    *(lzma.LZMAError, zipfile.BadZipFile, zlib.error),
)


def read_metadata(file: File) -> Metadata:
    if exported := _ultralytics(file.content):
        return exported
    found = _stated(file)
    names = [*map(file.tensor_name, [*file.inputs, *(i for c in file.calls for i in c.outputs)])]
    if not found.mean and (known := teachable.recognise(names)):
        return found.revised(**vars(known) | {"labels": found.labels})
    converted = any(_FROM_KERAS.match(file.tensor_name(index)) for index in file.outputs)
    if converted and not found.tool and not any(map(_FROM_PYTORCH.search, names[:1])):
        return replace(found, tool="Keras")
    return found


def _stated(file: File) -> Metadata:
    try:
        content = file.metadata("TFLITE_METADATA") or b""
        model = Table(content, struct.unpack_from("<I", content)[0])
        subgraph = next(_tables(model, _MODEL_SUBGRAPHS))
    except _BAD_TABLE:
        return Metadata()
    mean, std = _normalisation(subgraph) or (None, None)
    first, readable = _labels(subgraph, file.content)
    origin = "the model's metadata" if first or mean else None
    return Metadata(first, mean, std, origin=origin, tool="the Task Library").revised(
        labels=readable
    )


def _ultralytics(content: bytes) -> Metadata | None:
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            name = archive.namelist()[0]
            with archive.open(name) as packed:
                return ultralytics.from_packed_file(name, packed.read(ultralytics.MAX_BYTES))
    except _BAD_TABLE + _BAD_ARCHIVE:
        return None


def _normalisation(subgraph: Table) -> tuple[tuple[float, ...], tuple[float, ...]] | None:
    try:
        units = _tables(next(_tables(subgraph, _SUBGRAPH_INPUTS)), _TENSOR_PROCESS_UNITS)
        unit = next(unit for unit in units if _byte(unit, _UNIT_KIND) == _NORMALISATION)
        options = Table(unit.Bytes, unit.Indirect(unit.Pos + _offset(unit, _UNIT_OPTIONS)))
        mean, std = _floats(options, _MEAN), _floats(options, _STD)
    except _BAD_TABLE:
        return None
    usable = {len(mean), len(std)} <= {1, 3} and all(map(math.isfinite, mean + std)) and all(std)
    return (mean, std) if usable else None


def _labels(subgraph: Table, content: bytes) -> tuple[_Names | None, _Names | None]:
    """The first label file, and the one for people. A first one without a language may hold ids."""
    try:
        files = _tables(next(_tables(subgraph, _SUBGRAPH_OUTPUTS)), _TENSOR_FILES)
        first, *others = (f for f in islice(files, 100) if _byte(f, _FILE_KIND) == _AXIS_LABELS)
        names = _label_file(first, content)
        if names and not _string(first, _FILE_LOCALE):
            english = (each for each in others if _string(each, _FILE_LOCALE).startswith("en"))
            for entry in islice(english, 1):
                if (readable := _label_file(entry, content)) and len(readable) == len(names):
                    return names, tuple(r or name for r, name in zip(readable, names, strict=True))
        return names, names
    except _BAD_TABLE:
        return None, None


def _label_file(entry: Table, content: bytes) -> _Names | None:
    try:
        name = _string(entry, _FILE_NAME)
        with zipfile.ZipFile(io.BytesIO(content)) as archive, archive.open(name) as labels:
            lines = labels.read(_MAX_LABEL_BYTES).rstrip().splitlines()
        return tuple(line.decode("utf-8-sig").strip() for line in lines) or None
    except _BAD_TABLE + _BAD_ARCHIVE:
        return None


def _string(table: Table, field: int) -> str:
    offset = _offset(table, field)
    return str(table.String(table.Pos + offset).decode()) if offset else ""


def _offset(table: Table, field: int) -> int:
    """Zero where the field is absent."""
    return int(table.Offset(4 + 2 * field))


def _tables(table: Table, field: int) -> Iterator[Table]:
    if offset := _offset(table, field):
        for i in range(table.VectorLen(offset)):
            yield Table(table.Bytes, table.Indirect(table.Vector(offset) + 4 * i))


def _byte(table: Table, field: int) -> int:
    offset = _offset(table, field)
    return int(table.Bytes[table.Pos + offset]) if offset else 0


def _floats(table: Table, field: int) -> tuple[float, ...]:
    offset = _offset(table, field)
    return tuple(
        table.GetVectorAsNumpy(number_types.Float32Flags, offset).tolist() if offset else ()
    )
