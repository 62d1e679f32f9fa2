"""`convlet embed`"""

from pathlib import Path
from tempfile import TemporaryFile
from typing import TYPE_CHECKING, Annotated

import typer

from convlet.errors import ConvletError
from convlet.image import Box
from convlet.loading.options import DEFAULT_MODEL, LoadOptions
from convlet.tools.folders import staging
from convlet_cli import bulk, options
from convlet_cli.progress import reporting
from convlet_cli.signals import stopping_as_ctrl_c
from convlet_cli.terminal import print_lines

if TYPE_CHECKING:
    from convlet.backends.interface import Result
    from convlet.graph import Array


@options.with_load_flags()
def command(
    images: bulk.Images,
    out: Annotated[
        Path, typer.Option(metavar="FILE.npz", help="Gets the arrays files and embeddings.")
    ],
    model: bulk.Model = DEFAULT_MODEL,
    threads: bulk.Threads = None,
    *,
    load_options: LoadOptions,
) -> None:
    """Save the features of images and folders, for similarity search."""
    import numpy as np

    from convlet.scores import embedding

    if out.suffix != ".npz" or out.is_dir():
        raise ConvletError(f"--out is {out}, but must name a file that ends in .npz")
    job = bulk.Bulk(images, model, threads, load_options)
    runner = job.runner

    def embed(result: "Result") -> "Array":
        return embedding(runner.features(result))

    black = runner.tensor(np.zeros((1, 1), np.uint8), Box(0, 0, 1, 1))
    embed(runner.run(black, keep="features"))  # report a model's error once, not for each photo
    out.parent.mkdir(parents=True, exist_ok=True)
    files: list[str] = []
    vectors: list[Array] = []
    TemporaryFile(dir=out.parent).close()  # fail early if the folder is read-only
    with stopping_as_ctrl_c():
        try:
            with reporting() as progress:
                for name, result in job.results(embed, "Embedding", progress):
                    if isinstance(result, np.ndarray):
                        files.append(name)
                        vectors.append(result)
        except KeyboardInterrupt:
            # Save the partial result, but never over an earlier, complete one.
            out = out.with_suffix(".partial.npz") if out.exists() else out
            raise
        finally:
            if vectors:
                with staging.beside(out) as staged:
                    np.savez(staged / out.name, files=files[: len(vectors)], embeddings=vectors)
                    (staged / out.name).replace(out)
                print_lines(
                    f"Wrote {len(vectors)} embeddings of {len(vectors[0])} numbers to {out}"
                )
    if job.failed:
        raise typer.Exit(1)
