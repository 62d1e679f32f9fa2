"""The arguments and options that several commands share."""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any

import typer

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
                str | None,
                typer.Option(
                    f"--{name.replace('_', '-')}", metavar=option.metavar, help=option.help
                ),
            ],
        )
        for name, option in OPTIONS.items()
        if name not in without
    ]

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def with_flags(**arguments: Any) -> None:
            texts = {flag.name: arguments.pop(flag.name) for flag in flags}
            command(**arguments, load_options=LoadOptions.parse(texts))

        own = dict(inspect.signature(command).parameters)
        del own["load_options"]
        vars(with_flags)["__signature__"] = inspect.Signature([*own.values(), *flags])
        with_flags.__annotations__ = {p.name: p.annotation for p in (*own.values(), *flags)}
        return with_flags

    return decorate
