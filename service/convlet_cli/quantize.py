"""`convlet quantize`: an int8 model folder from a float model."""

import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Annotated

import typer

from convlet.loading.options import LoadOptions
from convlet_cli import options

Images = Annotated[
    Path,
    typer.Option(metavar="DIR", help="Photos like those the model will see. No labels needed."),
]
Out = Annotated[Path, typer.Option(metavar="DIR", help="The model folder to make.")]

FEW_PHOTOS = 20


@options.with_load_flags(without=("device",))
def command(
    model: options.Model,
    images: Images,
    out: Out,
    *,
    load_options: LoadOptions,
) -> None:
    """Calibrate on photos, and write an int8 model folder."""
    from convlet.tools.quantize import quantize

    report = quantize(model, images, out, load_options, _track)
    for error in report.skipped:
        print("skipped:", error, file=sys.stderr)
    if report.photos < FEW_PHOTOS:
        print(
            "warning: so few photos may not show the model's ranges; give about 100",
            file=sys.stderr,
        )
    print(f"Wrote {typer.format_filename(out)}")
    print(f"Size: {report.int8_bytes / 1e6:.2f} MB, from {report.float_bytes / 1e6:.2f} MB")
    print(
        f"Agreement with the float model: {report.agreeing / report.photos:.1%} (the same top "
        f"class on {report.agreeing} of {report.photos} calibration photos)"
    )


def _track(photos: Sequence[Path], stage: str) -> Iterable[Path]:
    from rich.console import Console
    from rich.progress import track

    console = Console(stderr=True)
    return track(photos, stage, console=console, transient=True, disable=not console.is_terminal)
