"""`convlet classify`"""

import json
import sys
from dataclasses import asdict
from typing import Annotated

import typer

import convlet
from convlet_cli import options, print_error


def command(
    images: Annotated[
        list[str], typer.Argument(metavar="IMAGE", help="Image files, or - for standard input.")
    ],
    model: Annotated[
        str, typer.Option("--model", metavar="MODEL", help=options.MODEL_HELP)
    ] = options.DEFAULT_MODEL,
    top_k: Annotated[int, typer.Option(min=1, metavar="K", help="Classes for each image.")] = 5,
    as_json: options.Json = False,
    threads: options.Threads = None,
    preset: options.Preset = None,
    labels: options.Labels = None,
    weights: options.Weights = None,
    size: options.Size = None,
    device: options.Device = None,
) -> None:
    """Classify images without a server."""
    from rich.console import Console
    from rich.progress import track

    from convlet.loading.settings import CannotClassify

    keywords = options.model_options(preset, labels, weights, size, device)
    classifier = convlet.load(model, threads=threads, **keywords)
    answers, failed = [], False
    console = Console(stderr=True)
    # Text on a terminal shows its own progress.
    quiet = not console.is_terminal or not as_json
    for image in track(images, "Classifying", console=console, transient=True, disable=quiet):
        answer: dict[str, object] = {"image": image}
        try:
            source = sys.stdin.buffer.read() if image == "-" else image
            predictions = classifier.classify(source, top_k)
        except CannotClassify:
            raise
        except convlet.ConvletError as error:
            # One bad file must not cost the answers for the others.
            print_error(str(error) if image in str(error) else f"{image}: {error}")
            answer["error"], failed = str(error), True
        else:
            answer["predictions"] = [asdict(prediction) for prediction in predictions]
            if not as_json:
                print(image, *(f"  {p.score:7.2%}  {p.label}" for p in predictions), sep="\n")
        answers.append(answer)
    if as_json:
        print(json.dumps(answers, indent=2))
    if failed:
        raise typer.Exit(1)
