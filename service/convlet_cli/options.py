"""The arguments and options that several commands share."""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any

import typer

from convlet.errors import ConvletError
from convlet.loading.options import OPTIONS, LoadOptions

Command = Callable[..., None]

MODEL_HELP = "A built-in id, a model folder, a model file or hf:owner/name[@revision]."

Model = Annotated[str, typer.Argument(metavar="MODEL", help=MODEL_HELP, show_default=False)]
Threads = Annotated[
    int | None,
    typer.Option(min=1, metavar="N", help="Threads for one image. Default: all usable cores."),
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def with_load_flags(*, without: tuple[str, ...] = ()) -> Callable[[Command], Command]:
    """Gives a command a flag for each load option, and hands it their values as `load_options`."""
    flags = [
        inspect.Parameter(
            name,
            inspect.Parameter.KEYWORD_ONLY,
            default=None,
            annotation=Annotated[
                list[str] | None,
                typer.Option(
                    f"--{name.replace('_', '-')}", metavar=option.metavar, help=option.help
                ),
            ],
        )
        for name, option in OPTIONS.items()
        if name not in without
    ]
    return with_flags("load_options", flags, _load_options)


def _load_options(given: dict[str, list[str] | None]) -> LoadOptions:
    """The last of a repeated flag wins, except that a second --crop is an error."""
    if len(crops := given.get("crop") or []) > 1:
        raise ConvletError(
            f"--crop is given {len(crops)} times, and a model has one. Give several regions to "
            "/classify/batch, or in the crop column of a labels.csv."
        )
    return LoadOptions.parse({name: texts[-1] for name, texts in given.items() if texts})


def with_flags(
    argument: str, flags: list[inspect.Parameter], join: Callable[[dict[str, Any]], object]
) -> Callable[[Command], Command]:
    """Replaces one argument of a command by several flags. `join` builds it from their values."""

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def flagged(**arguments: Any) -> None:
            values = {flag.name: arguments.pop(flag.name) for flag in flags}
            command(**arguments, **{argument: join(values)})

        own = dict(inspect.signature(command).parameters)
        del own[argument]
        vars(flagged)["__signature__"] = inspect.Signature([*own.values(), *flags])
        flagged.__annotations__ = {p.name: p.annotation for p in (*own.values(), *flags)}
        return flagged

    return decorate
