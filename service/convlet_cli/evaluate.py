"""`convlet eval`: accuracy on labelled photos."""

import dataclasses
import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from convlet.loading.options import LoadOptions
from convlet_cli import options
from convlet_cli.progress import reporting
from convlet_cli.terminal import print_lines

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
    from convlet.tools.evaluate import evaluate, required_labels
    from convlet.tools.evaluate.dataset import read_examples

    source = locate(model, load_options)
    loaded, named_by = convlet.Model(source, threads=1), source.options.labels
    label_file = named_by if isinstance(named_by, Path) else None
    examples = read_examples(images, required_labels(loaded), label_file)
    with reporting() as progress:
        report = evaluate(loaded, examples, progress)
    if as_json:
        print(json.dumps(dataclasses.asdict(report), indent=2))
    else:
        print_lines(*_describe(report))


def _describe(report: "Report") -> list[str]:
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
    return lines
