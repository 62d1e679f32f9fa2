"""`convlet teach`: a model for your own classes, from a folder of photos for each."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from convlet.loading.options import DEFAULT_MODEL, LoadOptions
from convlet.tools.folders.terms import Replacing
from convlet_cli import options
from convlet_cli.progress import reporting
from convlet_cli.replacing import with_replace_flags
from convlet_cli.terminal import print_error, print_lines

if TYPE_CHECKING:
    from convlet.tools.teach.findings import Findings

Images = Annotated[
    Path, typer.Option(metavar="DIR", help="A folder of photos for each class, or a labels.csv.")
]
Out = Annotated[Path, typer.Option(metavar="DIR", help="The model folder to write.")]
Base = Annotated[
    str | None,
    typer.Option(metavar="MODEL", help=f"{options.MODEL_HELP} Default: {DEFAULT_MODEL}."),
]
Unknown = Annotated[
    bool | None,
    typer.Option(
        "--unknown/--no-unknown",
        help='Add the class "unknown", for photos unlike all the others.',
        show_default=False,
    ),
]
Like = Annotated[
    Path | None,
    typer.Option(
        metavar="FOLDER", help="Take the base, crop and other flags from this model. Flags win."
    ),
]

PRINTED_SUSPECTS = 10


@options.with_load_flags(without=("device",))
@with_replace_flags()
def command(
    images: Images,
    out: Out,
    base: Base = None,
    unknown: Unknown = None,
    like: Like = None,
    *,
    replacing: Replacing,
    load_options: LoadOptions,
) -> None:
    """Learn new classes from a folder of photos for each, and write a model folder."""
    from convlet.tools.teach import REPORT_FILE, teach
    from convlet.tools.teach.like import Choices, taught_like

    if like:
        chosen = taught_like(like, base, load_options, unknown)
    else:
        chosen = Choices(base or DEFAULT_MODEL, load_options, bool(unknown))
    with reporting() as progress:
        taught = teach(
            chosen.base, images, out, chosen.options, replacing, chosen.unknown, progress
        )
    print_lines(*_describe(taught.findings), f"Wrote {out}. The report is {out / REPORT_FILE}")
    if taught.notes:
        print_lines(*taught.notes)
    sys.stdout.flush()  # so that a warning is the last thing in a log of both streams
    for warning in taught.findings.warnings:
        print_error(warning, "warning")


def _describe(found: "Findings") -> Iterator[str]:
    yield "Accuracy  Photos  Class"
    for result in found.classes:
        accuracy = "-" if result.accuracy is None else f"{result.accuracy:.0%}"
        yield f"{accuracy:>8}  {result.photos:6}  {result.name}"
    sections = {
        "Commonest confusions (actual -> predicted)": [
            f"{c.count:5}  {c.actual} -> {c.predicted}" for c in found.confusions
        ],
        "Most likely to be in the wrong folder": [
            f"  {m.photo} looks like {m.predicted} ({m.score:.0%})"
            for m in found.suspects[:PRINTED_SUSPECTS]
        ],
        "Unlike the rest of their class": [
            f"  {photo} in {label}" for photo, label in found.outliers[:PRINTED_SUSPECTS]
        ],
        'In the "unknown" folder, but like a class': [
            f"  {photo} looks like {label}" for photo, label in found.misplaced[:PRINTED_SUSPECTS]
        ],
        "The same photo in several classes, left out": [
            "  " + " = ".join(map(str, copies)) for copies in found.conflicts
        ],
        "Skipped files": [f"  {item.file}: {item.error}" for item in found.skipped],
    }
    for heading, lines in sections.items():
        yield from ("", heading, *lines) if lines else ()
    yield ""
    yield f"Features: {found.computed} computed, {found.cached} from the cache."
    if found.repeats:
        yield f"Copies within a class, used only once: {found.repeats}."
    yield f"Learnt {len(found.classes)} classes from {found.photos} photos, on {found.base}."
    yield from found.verdicts
