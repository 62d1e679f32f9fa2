"""Prints Convlet's predicted times on two boards: beside ncnn's in floats, and LiteRT's in 8 bits.

The counts come from record.json. --count measures them again, which needs the test data.

A plan's size includes the head for heat maps, which a classification never reads. An error is the
largest difference from ONNX Runtime on one input, divided by the largest output. Images that run as
a group share the reading of weights, and these tables do not count that saving.
"""

import argparse
from statistics import geometric_mean
from typing import NamedTuple

from benchmarks.armcount import record
from benchmarks.armcount.cases import Case, count_all
from benchmarks.armcount.fit import fit_table
from benchmarks.armcount.prediction import PI_4, PI_5, TIMINGS
from benchmarks.timing import print_header, print_row
from convlet.system.text import plain_number

FLOAT = ("mobilenet_v2", "efficientnet_b0", "squeezenet1_1", "resnet18", "resnet50")
INT8 = ("tf2_mobilenet_v2_1.0_224_ptq", "vww_96_int8", "pretrainedResnet_quant")


class Table(NamedTuple):
    title: str
    cpu: str
    engine: str
    peer: str
    models: tuple[str, ...]

    def cases(self, model: str) -> tuple[Case, Case]:
        return Case(self.cpu, self.engine, model), Case(self.cpu, self.peer, model)


# ncnn is at its defaults, which are float16 on a Pi 5 and f32 on a Pi 4.
TABLES = (
    Table("Pi 5, `fast`", PI_5, "convlet-fast", "ncnn", FLOAT),
    Table("Pi 4, `exact`", PI_4, "convlet", "ncnn", FLOAT),
    Table("Pi 5, `exact`", PI_5, "convlet", "ncnn", ("resnet18",)),  # what `make run` serves
    Table("Pi 5, int8", PI_5, "convlet", "litert", INT8),
    Table("Pi 4, int8", PI_4, "convlet", "litert", INT8),
)


def print_table(table: Table, counts: dict[str, record.Entry]) -> None:
    """On a busy board the peer runs four threads or four workers, whichever is faster for it."""
    floats = table.peer == "ncnn"  # in 8 bits, the peer is itself the reference for errors
    peer = "ncnn" if floats else "LiteRT"
    print_header(
        *(table.title, "M cycles", "MB moved, alone / busy", "MB of plan"),
        *("ms, one / four / busy", f"{peer}, one / four", "Ratios"),
        *["Error, ours / ncnn's"] * floats,
    )
    all_ratios = []
    for model in table.models:
        ours, theirs = (counts[str(case)] for case in table.cases(model))
        times, rival = (TIMINGS[table.cpu].predict(entry.work) for entry in (ours, theirs))
        best = min(rival.four, rival.busy)
        all_ratios.append((times.one / rival.one, times.four / rival.four, times.busy / best))
        print_row(
            model,
            f"{ours.cycles / 1e6:.1f}",
            _joined(".1f", ours.past_cache / 1e6, ours.past_share / 1e6),
            f"{ours.weight_bytes / 1e6:.1f}",
            _times(*times),
            _times(rival.one, rival.four),
            _joined(".2f", *all_ratios[-1]),
            *[_joined(".1e", ours.error or 0, theirs.error or 0)] * floats,
        )
    if len(all_ratios) == 1:
        return
    means = (geometric_mean(column) for column in zip(*all_ratios, strict=True))
    print_row("**Geometric mean**", *[""] * 5, f"**{_joined('.2f', *means)}**", *[""] * floats)


def _times(*values: float) -> str:
    return " / ".join(plain_number(value, 3) for value in values)


def _joined(form: str, *values: float) -> str:
    return " / ".join(format(value, form) for value in values)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.armcount.tables", description=__doc__)
    parser.add_argument("--count", nargs="*", metavar="MODEL", help="these models, or all")
    arguments = parser.parse_args()

    if arguments.count is not None:
        wanted = ((t, m) for t in TABLES for m in t.models if m in (arguments.count or t.models))
        cases = (case for table, model in wanted for case in table.cases(model))
        record.update(
            (str(case), record.Entry(*count.work, count.weight_bytes, count.error))
            for case, count in count_all(cases)
        )
    print("Predicted milliseconds for each image: on one thread, on four, and with four workers.\n")
    for table in TABLES:
        print_table(table, record.read())
        print()
    fit_table()


if __name__ == "__main__":
    main()
