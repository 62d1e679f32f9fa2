"""`convlet eval`: accuracy and latency on labelled photos."""

import csv
import dataclasses
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from convlet.errors import ConvletError
from convlet.loading.options import LoadOptions
from convlet_cli import options
from convlet_cli.progress import reporting
from convlet_cli.records import as_text
from convlet_cli.terminal import print_columns, print_error, print_lines

if TYPE_CHECKING:
    from convlet.tools.evaluate import Evaluation
    from convlet.tools.evaluate.figures import GroupAccuracy, Report

Models = Annotated[
    list[str], typer.Argument(metavar="MODEL...", help=options.MODEL_HELP, show_default=False)
]
Images = Annotated[
    Path,
    typer.Option(
        metavar="DIR", help="A folder for each class, or photos with a labels.csv beside them."
    ),
]
Csv = Annotated[
    Path | None, typer.Option("--csv", metavar="FILE", help="Write every photo's answer here.")
]

PRINTED_CLASSES, PRINTED_WRONG, PRINTED_UNKNOWN_CLASSES = 50, 20, 10


@options.with_load_flags()
def command(
    models: Models,
    images: Images,
    as_json: options.Json = False,
    csv_file: Csv = None,
    *,
    load_options: LoadOptions,
) -> None:
    """Measure accuracy and latency: of one model in detail, or of several side by side."""
    from convlet.loading.source import locate
    from convlet.tools.evaluate import evaluate

    for model in models[1:]:
        locate(model, load_options)  # a misspelt name should not wait for the others
    if csv_file:
        _check_csv(csv_file, images)
    with reporting() as progress:
        evaluations = [evaluate(model, images, load_options, progress) for model in models]
    reports = [evaluation.report for evaluation in evaluations]
    if csv_file:
        with csv_file.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
            csv.writer(file, lineterminator="\n").writerows(_answers(models, evaluations))
    if as_json:
        plain = [dataclasses.asdict(report) for report in reports]
        print(json.dumps(plain if len(plain) > 1 else plain[0], indent=2))
    elif len(reports) > 1:
        print_columns(*_table(models, reports))
        for line in _section(*_unreadable(reports)):
            print_lines(line)
    else:
        print_lines(*_describe(reports[0]))
    misspelt = {k: v for r in reports if r.unknown for k, v in r.unknown.misspelt.items()}
    for name, label in misspelt.items():
        print_error(f'the photos of "{name}" counted as strangers. Is it "{label}"?', "warning")


def _check_csv(file: Path, images: Path) -> None:
    from convlet.tools.evaluate.dataset import table_of

    if file.resolve() == (table_of(images) or images / "labels.csv").resolve():
        raise ConvletError(
            f"{file} is where the photos' classes are read. Give --csv another name."
        )
    if file.is_dir() or not file.parent.is_dir():
        raise ConvletError(f"cannot write {file}: --csv takes a file in a folder that exists.")


def _answers(models: Sequence[str], evaluations: Sequence["Evaluation"]) -> Iterator[Sequence[str]]:
    yield "model", "file", "crop", "actual", "predicted", "score", "right", "error"
    for model, evaluation in zip(models, evaluations, strict=True):
        for each in evaluation.outcomes:
            example, answer = each.example, ("", "", "")
            if top := each.top:
                answer = top.label, f"{top.score:.6f}", str(int(top.index == example.index))
            photo = str(example.path), str(example.crop or "")
            yield list(map(as_text, (model, *photo, each.actual, *answer, each.error or "")))


def _describe(report: "Report") -> Iterator[str]:
    yield f"{report.model} on {report.images} photo{'s' * (report.images != 1)}"
    yield f"top-1 {report.top1:6.1%}"
    yield f"top-5 {report.top5:6.1%}"
    yield f"balanced {report.balanced:.1%}, the mean recall of {len(report.classes)} classes"
    yield (
        f"latency {report.latency_ms.median:.1f} ms, and 95% within {report.latency_ms.p95:.1f} ms "
        f"({report.arithmetic}, one thread, with decoding)"
    )
    if unknown := report.unknown:
        wanted, strangers = unknown.wanted, unknown.strangers
        yield ""
        yield f"{_right(wanted):>6}  of {wanted.images} photos of the model's classes are right"
        yield f'{_right(strangers):>6}  of {strangers.images} strangers are "unknown"'
        if unknown.names:
            names = _first(unknown.names, PRINTED_UNKNOWN_CLASSES)
            yield f"Counted as strangers: {', '.join(names)}"
    yield from _section(
        "Threshold  Answered  Errors among them",
        [
            f"{t.threshold:9.2f}  {t.answered:8.1%}  {_percent(t.errors):>6}"
            for t in report.thresholds
        ],
    )
    rows = [
        f"{c.recall:6.1%}  {f'{c.precision:.1%}' if c.predicted else '-':>9}  "
        f"{c.images:6}  {c.label}"
        for c in sorted(report.classes, key=lambda c: (c.recall, c.precision))
    ]
    yield from _section("Recall  Precision  Photos  Class", _first(rows, PRINTED_CLASSES))
    yield from _section(
        "Commonest confusions (actual -> predicted)",
        [f"{c.count:5}  {c.actual} -> {c.predicted}" for c in report.confusions],
    )
    wrong = [
        f"  {w.file}{f' [{w.crop}]' if w.crop else ''} is {w.actual}, but was called "
        f"{w.predicted or 'nothing'} ({w.score:.0%})"
        for w in report.wrong
    ]
    yield from _section("Wrong photos, the most confident first", _first(wrong, PRINTED_WRONG))
    yield from _section(*_unreadable([report]))


def _table(models: Sequence[str], reports: Sequence["Report"]) -> Iterator[tuple[str, ...]]:
    """Models are named as they were given, since two folders may have one id."""
    sides = ("Wanted", "Strangers") if any(report.unknown for report in reports) else ()
    yield ("Model", "Photos", "Top-1", "Top-5", "Balanced", *sides, "Median", "p95", "Arithmetic")
    for model, r in zip(models, reports, strict=True):
        shares = (r.unknown.wanted, r.unknown.strangers) if r.unknown else [None] * len(sides)
        yield (
            model,
            str(r.images),
            *(f"{share:.1%}" for share in (r.top1, r.top5, r.balanced)),
            *map(_right, shares),
            *(f"{time:.1f} ms" for time in (r.latency_ms.median, r.latency_ms.p95)),
            r.arithmetic,
        )


def _right(share: "GroupAccuracy | None") -> str:
    return _percent(share.right if share else None)


def _percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}"


def _unreadable(reports: Sequence["Report"]) -> tuple[str, list[str]]:
    errors = {item.file: item.error for report in reports for item in report.unreadable}
    lines = [f"  {file}: {error}" for file, error in errors.items()]
    return f"Unreadable, and not counted: {len(lines)}", lines


def _first(lines: list[str], limit: int) -> list[str]:
    more = len(lines) - limit
    return [*lines[:limit], f"and {more} more, which --json lists"] if more > 0 else lines


def _section(heading: str, lines: list[str]) -> list[str]:
    return ["", heading, *lines] if lines else []
