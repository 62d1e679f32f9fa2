"""`convlet classify`"""

import sys
from contextlib import closing
from typing import TYPE_CHECKING, Annotated

import typer

from convlet.errors import ConvletError
from convlet.loading.options import DEFAULT_MODEL, LoadOptions
from convlet_cli import bulk, options, records
from convlet_cli.progress import reporting
from convlet_cli.signals import stopping_as_ctrl_c

if TYPE_CHECKING:
    from convlet.backends.interface import Result
    from convlet.scores import Prediction


@options.with_load_flags()
def command(
    images: bulk.Images,
    model: bulk.Model = DEFAULT_MODEL,
    top_k: Annotated[int, typer.Option(min=1, metavar="K", help="Classes for each image.")] = 5,
    as_json: options.Json = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print a row for each image.")] = False,
    as_lines: Annotated[
        bool, typer.Option("--jsonl", help="Print a line of JSON for each image.")
    ] = False,
    threads: bulk.Threads = None,
    *,
    load_options: LoadOptions,
) -> None:
    """Classify images and folders without a server."""
    if as_json + as_csv + as_lines > 1:
        raise ConvletError("give only one of --json, --csv and --jsonl")
    if (as_csv or as_lines) and (named := [n for n in images if n.endswith((".csv", ".jsonl"))]):
        raise ConvletError(f"the results go to standard output. To keep them, add > {named[0]}")
    job = bulk.Bulk(images, model, threads, load_options)
    labels, _ = job.runner.prepared.recipe.require()  # before anything is printed

    def classify(result: "Result") -> list["Prediction"]:
        return job.runner.predictions(result.outputs[0], top_k)

    printer = records.Json() if as_json else records.JsonLines() if as_lines else records.Text()
    if as_csv:
        printer = records.Csv(min(top_k, len(labels)))
    # On a terminal, the results show the progress themselves.
    with (
        stopping_as_ctrl_c(),
        reporting(draw=not sys.stdout.isatty(), log=as_csv or as_lines) as progress,
        closing(printer),
    ):
        for name, result in job.results(classify, "Classifying", progress):
            if isinstance(result, list):
                printer.add(name, result, None)
            else:
                printer.add(name, [], result.error)
    if job.failed:
        raise typer.Exit(1)
