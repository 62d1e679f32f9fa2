"""`convlet classify`"""

import json
import sys
from dataclasses import asdict
from typing import Annotated

import typer

import convlet
from convlet.loading.options import DEFAULT_MODEL, LoadOptions
from convlet.tools.progress import tracked
from convlet_cli import options
from convlet_cli.progress import reporting
from convlet_cli.terminal import print_error, print_lines


@options.with_load_flags()
def command(
    images: Annotated[
        list[str], typer.Argument(metavar="IMAGE", help="Image files, or - for standard input.")
    ],
    model: Annotated[
        str, typer.Option("--model", metavar="MODEL", help=options.MODEL_HELP)
    ] = DEFAULT_MODEL,
    top_k: Annotated[int, typer.Option(min=1, metavar="K", help="Classes for each image.")] = 5,
    as_json: options.Json = False,
    threads: options.Threads = None,
    *,
    load_options: LoadOptions,
) -> None:
    """Classify images without a server."""
    from convlet.loading.source import locate

    classifier = convlet.Model(locate(model, load_options), threads)
    with reporting(draw=as_json, log=False) as progress:  # text shows its own progress
        answers = [
            _answer(classifier, image, top_k, as_json)
            for image in tracked(images, len(images), "Classifying", progress)
        ]
    if as_json:
        print(json.dumps(answers, indent=2))
    if any("error" in answer for answer in answers):
        raise typer.Exit(1)


def _answer(classifier: "convlet.Model", image: str, top_k: int, quiet: bool) -> dict[str, object]:
    """Prints an error at once, and unless `quiet` the predictions too."""
    from convlet.loading.recipe import CannotClassify

    try:
        predictions = classifier.classify(sys.stdin.buffer.read() if image == "-" else image, top_k)
    except CannotClassify:
        raise
    except convlet.ConvletError as error:
        # One bad file must not cost the answers for the others.
        print_error(str(error) if image in str(error) else f"{image}: {error}")
        return {"image": image, "error": str(error)}
    if not quiet:
        print_lines(image, *(f"  {p.score:7.2%}  {p.label}" for p in predictions))
    return {"image": image, "predictions": [asdict(prediction) for prediction in predictions]}
