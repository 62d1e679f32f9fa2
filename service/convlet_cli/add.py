"""`convlet add`"""

import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from convlet.errors import ConvletError
from convlet.loading.options import LoadOptions
from convlet.system.text import plain_number, printable
from convlet.tools.folders.terms import Replacing
from convlet_cli import options
from convlet_cli.progress import reporting
from convlet_cli.replacing import with_replace_flags
from convlet_cli.terminal import print_columns, print_error, print_lines

if TYPE_CHECKING:
    from convlet.tools.add import Added
    from convlet.tools.add.inference import RangeUnknown
    from convlet.tools.add.trial import Trial

_MIN_SPEEDUP = 1.05  # a brief timing cannot show a smaller gain
_POOR_ACCURACY = 0.3


@options.with_load_flags()
@with_replace_flags()
def command(
    source: Annotated[str, typer.Argument(metavar="SOURCE", help=options.MODEL_HELP)],
    models: Annotated[Path, typer.Option(metavar="DIR", help="The folder of models to add to.")],
    name: Annotated[
        str | None, typer.Option("--id", metavar="ID", help="Default: the source's name.")
    ] = None,
    architecture: Annotated[
        str | None,
        typer.Option(
            "--arch",
            metavar="NAME",
            help="A PyTorch state dict's architecture in torchvision or timm. Default: what fits.",
        ),
    ] = None,
    images: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Find the preprocessing on a folder for each class."),
    ] = None,
    copy: Annotated[
        bool, typer.Option("--copy", help="Put a hub model's weights in the folder.")
    ] = False,
    *,
    replacing: Replacing,
    load_options: LoadOptions,
) -> None:
    """Write a model folder, and check that it loads."""
    from convlet.loading import manifest
    from convlet.tools.add import add
    from convlet.tools.add.inference import RangeUnknown
    from convlet.tools.folders.replacing import is_kept
    from convlet.tools.folders.writing import restore

    if name and is_kept(Path(source)) and not (images or copy or load_options.given()):
        notes = restore(Path(source), models / name, replacing).notes
        print_lines(f"Brought back {models / name}.")
    else:
        try:
            with reporting() as progress:
                added = add(
                    source,
                    models,
                    name,
                    load_options,
                    architecture=architecture,
                    images=images,
                    copy=copy,
                    replacing=replacing,
                    progress=progress,
                )
        except RangeUnknown as error:
            words = [source, "--models", str(models), *(["--id", name] if name else [])]
            _print_likely(error, [*words, *["--force"] * replacing.force], load_options)
            raise typer.Exit(1) from None
        if added.trial:
            _print_trial(added.trial)
        print_lines(f"Wrote {added.folder / manifest.FILE_NAME}:", "")
        print_columns(("Key", "Value", "From"), *added.choices)
        print()
        if added.recipe.output == "regression":
            print_lines(added.recipe.no_labels)
        elif not added.recipe.labels:
            print("It embeds, and does not classify. If its outputs are classes, give --labels.")
        for caveat in added.caveats:
            print_lines(caveat)
        _print_speedup(added)
        notes = added.notes
    print_lines(*notes, f"Serve it with: convlet serve --models {shlex.quote(str(models))}")


def _print_likely(error: "RangeUnknown", words: list[str], given: LoadOptions) -> None:
    """The same command again, with each likely range."""
    from convlet.tools.add.origins import text

    for key, value in given.given().items():
        words += [f"--{key.replace('_', '-')}", text(value, ",")]
    again = shlex.join(["convlet", "add", *words])
    print_error(str(error))
    lines = ["Run the one that it was trained with:"]
    for likely in error.likely:
        lines += ["", f"  # {likely.users}", f"  {again} {likely.flags}"]
    lines += ["", "Or add --images DIR, with a folder of photos for each class, to measure it."]
    print(*map(printable, lines), sep="\n", file=sys.stderr)


def _print_trial(trial: "Trial") -> None:
    from convlet.tools.add.origins import text

    for photo in trial.unreadable:
        print_error(f"{photo.file} is left out. {photo.error}", "warning")
    winner, ties = trial.winner, trial.ties
    print(f"On {winner.right.size} photos:\n")
    print_columns(
        ("Values", "Channels", "Resize", "Right", "Loss", ""),
        *(
            (
                result.values,
                result.preprocess.channels,
                text(result.preprocess.resize, "x"),
                f"{result.accuracy:.1%}",
                f"{result.loss:.3f}",
                "chosen" if result is winner else "too close to call" * (result in ties),
            )
            for result in trial.results
        ),
    )
    print()
    if ties:
        print(
            f"These photos cannot tell the chosen row from {len(ties)} more. Between such rows, "
            "the model's own choice or the usual crop is kept.\nGive more photos, or --resize, "
            "--channels, --mean and --std as the model was trained.\n"
        )
    if winner.accuracy < _POOR_ACCURACY:
        print_error("even the best gets most photos wrong. Check the labels' order.", "warning")


def _print_speedup(added: "Added") -> None:
    from convlet.tools.add.speedup import measure

    chosen = {choice.key: choice.value for choice in added.choices}
    if chosen.get("device", "cpu") != "cpu":
        return
    try:
        speedup = measure(added.folder)
    except (ConvletError, MemoryError) as error:  # the folder is written, and good
        print_error(
            f"--precision fast could not be timed: {error or 'too little memory'}", "warning"
        )
        return
    if not speedup or speedup.exact < _MIN_SPEEDUP * speedup.fast:
        print("--precision fast gains nothing for this model on this CPU.")
        return
    verb = "is" if chosen.get("precision") == "fast" else "would be"
    print(
        f"--precision fast {verb} {speedup.exact / speedup.fast:.1f} times as fast on this CPU: "
        f"{_milliseconds(speedup.fast)} in {speedup.arithmetic} "
        f"against {_milliseconds(speedup.exact)}, on one core."
    )


def _milliseconds(seconds: float) -> str:
    return f"{plain_number(seconds * 1e3, 3)} ms"
