"""`convlet eval`: accuracy on labelled photos."""

import dataclasses
import itertools
import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from convlet.loading.options import LoadOptions
from convlet_cli import options
from convlet_cli.progress import reporting

if TYPE_CHECKING:
    from convlet.tools.evaluate import Report

Images = Annotated[
    Path,
    typer.Option(
        metavar="DIR", help="A folder for each class, or photos with a labels.csv beside them."
    ),
]


@options.with_load_flags()
def command(
    model: options.Model,
    images: Images,
    as_json: options.Json = False,
    *,
    load_options: LoadOptions,
) -> None:
    """Measure top-1 and top-5 accuracy, and find the commonest confusions."""

    import convlet
    from convlet.loading.source import locate
    from convlet.tools.evaluate import class_names, evaluate
    from convlet.tools.evaluate.truth import read_examples

    source = locate(model, load_options)
    loaded, named_by = convlet.Model(source, threads=1), source.options.labels
    label_file = named_by if isinstance(named_by, Path) else None
    examples = read_examples(images, class_names(loaded), label_file)
    with reporting("Classifying") as show:
        done = itertools.count(1)
        report = evaluate(loaded, examples, lambda: show("Classifying", next(done), len(examples)))
    text = json.dumps(dataclasses.asdict(report), indent=2) if as_json else _describe(report)
    print(text.encode(errors="replace").decode())  # a file's name need not be valid Unicode


def _describe(report: "Report") -> str:
    lines = [
        f"{report.model} on {report.images} photo{'s' * (report.images != 1)}",
        f"top-1 {report.top1:6.1%}",
        f"top-5 {report.top5:6.1%}",
    ]
    if report.confusions:
        lines += ["", "Commonest confusions (actual -> predicted)"]
        lines += [f"{c.count:5}  {c.actual} -> {c.predicted}" for c in report.confusions]
    if report.unreadable:
        lines += ["", f"Unreadable, and not counted: {len(report.unreadable)}"]
        lines += [f"  {item.file}: {item.error}" for item in report.unreadable]
    return "\n".join(lines)
