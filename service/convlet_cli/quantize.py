"""`convlet quantize`: an int8 model folder from a float model."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from convlet.loading.options import LoadOptions
from convlet.tools.folders.terms import Replacing
from convlet_cli import options
from convlet_cli.progress import reporting
from convlet_cli.replacing import with_replace_flags
from convlet_cli.terminal import print_error, print_lines

if TYPE_CHECKING:
    from convlet.backends.interface import Layer

Images = Annotated[
    Path,
    typer.Option(metavar="DIR", help="Photos like those the model will see. No labels needed."),
]
Out = Annotated[Path, typer.Option(metavar="DIR", help="The model folder to make.")]

FEW_PHOTOS = 20
POOR_AGREEMENT, POOR_COSINE = 0.8, 0.95
PRINTED_LAYERS = 3


@options.with_load_flags(without=("device",))
@with_replace_flags()
def command(
    model: options.Model,
    images: Images,
    out: Out,
    *,
    replacing: Replacing,
    load_options: LoadOptions,
) -> None:
    """Calibrate on photos, and write an int8 model folder."""
    from convlet.tools.quantize import quantize

    with reporting() as progress:
        report = quantize(model, images, out, load_options, replacing, progress)
    for error in report.skipped:
        print_error(error, "skipped")
    if report.photos < FEW_PHOTOS:
        print_error("so few photos may not show the model's ranges; give about 100", "warning")
    print_lines(f"Wrote {out}")
    print(f"Size: {report.int8_bytes / 1e6:.2f} MB, from {report.float_bytes / 1e6:.2f} MB")
    print_lines(*_left_in_float(report.layers))
    agreement = report.agreeing / report.photos
    print(
        f"Agreement with the float model: {agreement:.1%} (the same top "
        f"class on {report.agreeing} of {report.photos} calibration photos)"
    )
    if not report.has_classes:
        print(f"Cosine with the float model's output: {report.cosine:.3f} (for embeddings)")
    if report.notes:
        print_lines(*report.notes)
    if agreement < POOR_AGREEMENT if report.has_classes else report.cosine < POOR_COSINE:
        print_error(
            "this model loses much in 8 bits; try --precision fast on the float one", "warning"
        )


def _left_in_float(layers: Sequence["Layer"]) -> Iterator[str]:
    """A line for each kind of matrix-multiplying layer that was not quantised."""
    kinds = defaultdict(list)
    for layer in layers:
        if layer.flops and layer.precision != "int8":
            kinds[layer.op].append(layer)
    if not kinds:
        yield "Every convolution and fully connected layer is 8-bit"
    for kind, found in kinds.items():
        share = sum(layer.flops for layer in found) / sum(layer.flops for layer in layers)
        names = ", ".join(layer.name for layer in found[:PRINTED_LAYERS])
        more = len(found) - PRINTED_LAYERS
        yield (
            f"Left in float: {len(found)} {kind} layer{'s' * (len(found) > 1)}, {share:.1%} of the "
            f"arithmetic ({names}{f' and {more} more' * (more > 0)})"
        )
