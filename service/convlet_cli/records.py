"""The forms in which `classify` prints. Each record goes out whole, as soon as it is known."""

import csv
import io
import json
import sys
import textwrap
from collections.abc import Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING

from convlet.system.text import printable

if TYPE_CHECKING:
    from convlet import Prediction

_FORMULA_STARTS = ("=", "+", "-", "@")


class Text:
    """The output for people. It leaves out errors, which go to standard error."""

    def __init__(self) -> None:
        self._out = sys.stdout

    def add(self, image: str, predictions: Sequence["Prediction"], error: str | None) -> None:
        if error is None:
            lines = image, *(f"  {p.score:7.2%}  {p.label}" for p in predictions)
            self._write("".join(f"{printable(line)}\n" for line in lines))

    def close(self) -> None:
        """Ends the output. It is also called after an interruption."""

    def _write(self, text: str) -> None:
        self._out.write(text)
        self._out.flush()


class JsonLines(Text):
    def add(self, image: str, predictions: Sequence["Prediction"], error: str | None) -> None:
        self._write(json.dumps(_record(image, predictions, error)) + "\n")


class Json(Text):
    """One array."""

    _started = False

    def add(self, image: str, predictions: Sequence["Prediction"], error: str | None) -> None:
        text = textwrap.indent(json.dumps(_record(image, predictions, error), indent=2), "  ")
        before, self._started = ",\n" if self._started else "[\n", True
        self._write(before + text)

    def close(self) -> None:
        self._write("\n]\n" if self._started else "[]\n")


class Csv(Text):
    """A row for each image, with its classes from the best on."""

    def __init__(self, classes: int) -> None:
        super().__init__()
        self._classes = classes
        ranks = ["", *(f"_{rank}" for rank in range(2, classes + 1))]
        self._row("image", *(name + rank for rank in ranks for name in ("label", "score")), "error")

    def add(self, image: str, predictions: Sequence["Prediction"], error: str | None) -> None:
        cells = [cell for p in predictions for cell in (as_text(p.label), f"{p.score:.6f}")]
        cells += [""] * (2 * self._classes - len(cells))
        self._row(as_text(image), *cells, as_text(error or ""))

    def _row(self, *cells: str) -> None:
        line = io.StringIO()
        csv.writer(line, lineterminator="\n").writerow(cells)
        self._write(line.getvalue())


def as_text(cell: str) -> str:
    """Escapes a cell, so that no spreadsheet runs it as a formula and no terminal obeys it."""
    cell = printable(cell)
    return f"'{cell}" if cell.lstrip().startswith(_FORMULA_STARTS) else cell


def _record(
    image: str, predictions: Sequence["Prediction"], error: str | None
) -> dict[str, object]:
    if error is not None:
        return {"image": image, "error": error}
    return {"image": image, "predictions": list(map(asdict, predictions))}
