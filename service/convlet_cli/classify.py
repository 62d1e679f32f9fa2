"""`convlet classify`"""

import json
import sys
from dataclasses import asdict
from typing import Annotated

import typer

import convlet
from convlet.loading.options import DEFAULT_MODEL, LoadOptions
from convlet_cli import options, print_error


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
    from rich.console import Console
    from rich.progress import track

    from convlet.loading.recipe import CannotClassify
    from convlet.loading.source import locate

    classifier = convlet.Model(locate(model, load_options), threads)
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
