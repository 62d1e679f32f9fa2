"""`convlet eval`: accuracy and latency on labelled photos."""

import dataclasses
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from convlet.loading.options import LoadOptions
from convlet_cli import options
from convlet_cli.progress import reporting
from convlet_cli.terminal import print_columns, print_error, print_lines

if TYPE_CHECKING:
    from convlet.tools.evaluate.figures import Report, Share

Models = Annotated[
    list[str], typer.Argument(metavar="MODEL...", help=options.MODEL_HELP, show_default=False)
]
Images = Annotated[
    Path,
    typer.Option(
        metavar="DIR", help="A folder for each class, or photos with a labels.csv beside them."
    ),
]

PRINTED_CLASSES, PRINTED_WRONG, PRINTED_STRANGERS = 50, 20, 10


@options.with_load_flags()
def command(
    models: Models,
    images: Images,
    as_json: options.Json = False,
    *,
    load_options: LoadOptions,
) -> None:
    """Measure accuracy and latency: of one model in detail, or of several side by side."""
    from convlet.loading.source import locate
    from convlet.tools.evaluate import evaluate

    for model in models[1:]:
        locate(model, load_options)  # a misspelt name should not wait for the others
    with reporting() as progress:
        reports = [evaluate(model, images, load_options, progress) for model in models]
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
            yield f"Counted as strangers: {', '.join(_first(unknown.names, PRINTED_STRANGERS))}"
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
        f"  {w.file} is {w.actual}, but was called {w.predicted or 'nothing'} ({w.score:.0%})"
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


def _right(share: "Share | None") -> str:
    return "-" if share is None or share.right is None else f"{share.right:.1%}"


def _unreadable(reports: Sequence["Report"]) -> tuple[str, list[str]]:
    errors = {item.file: item.error for report in reports for item in report.unreadable}
    lines = [f"  {file}: {error}" for file, error in errors.items()]
    return f"Unreadable, and not counted: {len(lines)}", lines


def _first(lines: list[str], limit: int) -> list[str]:
    more = len(lines) - limit
    return [*lines[:limit], f"and {more} more, which --json lists"] if more > 0 else lines


def _section(heading: str, lines: list[str]) -> list[str]:
    return ["", heading, *lines] if lines else []
