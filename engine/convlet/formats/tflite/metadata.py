"""Labels and normalisation from TFLite metadata: a flatbuffer, and a ZIP archive after the model.

Metadata that cannot be read counts as absent, and the user is then asked for what it would give.
"""

import io
import lzma
import math
import struct
import zipfile
import zlib
from collections.abc import Iterator

from flatbuffers import number_types
from flatbuffers.table import Table

from convlet.formats import ultralytics
from convlet.formats.tflite.file import File
from convlet.graph import Metadata

# Field numbers and enumerators of the metadata schema, for which no light package exists.
_MODEL_SUBGRAPHS = 3
_SUBGRAPH_INPUTS, _SUBGRAPH_OUTPUTS = 2, 3
_TENSOR_PROCESS_UNITS, _TENSOR_FILES = 4, 6
_UNIT_KIND, _UNIT_OPTIONS, _NORMALISATION = 0, 1, 1
_MEAN, _STD = 0, 1
_FILE_NAME, _FILE_KIND, _AXIS_LABELS = 0, 2, 2

_MAX_LABEL_BYTES = 16 << 20
_BAD_TABLE = (IndexError, StopIteration, TypeError, ValueError, struct.error)
_BAD_ARCHIVE = (
    *(EOFError, KeyError, OSError, OverflowError, RuntimeError),
    *(lzma.LZMAError, zipfile.BadZipFile, zlib.error),
)


def read_metadata(file: File) -> Metadata:
    if exported := _ultralytics(file.content):
        return exported
    try:
        content = file.metadata("TFLITE_METADATA") or b""
        model = Table(content, struct.unpack_from("<I", content)[0])
        subgraph = next(_tables(model, _MODEL_SUBGRAPHS))
    except _BAD_TABLE:
        return Metadata()
    mean, std = _normalisation(subgraph) or (None, None)
    labels = _labels(subgraph, file.content)
    return Metadata(labels, mean, std, origin="the model's metadata" if labels or mean else None)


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


def _labels(subgraph: Table, content: bytes) -> tuple[str, ...] | None:
    """From the first label file. Any others are translations."""
    try:
        files = _tables(next(_tables(subgraph, _SUBGRAPH_OUTPUTS)), _TENSOR_FILES)
        entry = next(entry for entry in files if _byte(entry, _FILE_KIND) == _AXIS_LABELS)
        name = entry.String(entry.Pos + _offset(entry, _FILE_NAME)).decode()
        with zipfile.ZipFile(io.BytesIO(content)) as archive, archive.open(name) as labels:
            lines = labels.read(_MAX_LABEL_BYTES).rstrip().splitlines()
        return tuple(line.decode("utf-8-sig").strip() for line in lines) or None
    except _BAD_TABLE + _BAD_ARCHIVE:
        return None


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
