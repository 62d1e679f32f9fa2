"""`convlet quantize`: an int8 model folder from a float model."""

from pathlib import Path
from typing import Annotated

import typer

from convlet.loading.options import LoadOptions
from convlet_cli import options
from convlet_cli.progress import reporting
from convlet_cli.terminal import print_error, print_lines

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

    with reporting() as progress:
        report = quantize(model, images, out, load_options, progress)
    for error in report.skipped:
        print_error(error, "skipped")
    if report.photos < FEW_PHOTOS:
        print_error("so few photos may not show the model's ranges; give about 100", "warning")
    print_lines(f"Wrote {out}")
    print(f"Size: {report.int8_bytes / 1e6:.2f} MB, from {report.float_bytes / 1e6:.2f} MB")
    print(
        f"Agreement with the float model: {report.agreeing / report.photos:.1%} (the same top "
        f"class on {report.agreeing} of {report.photos} calibration photos)"
    )
