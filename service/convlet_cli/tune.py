"""`convlet tune`"""

import itertools

from convlet.loading.options import LoadOptions
from convlet_cli import options
from convlet_cli.progress import reporting


@options.with_load_flags(without=("device",))
def command(
    model: options.Model,
    threads: options.Threads = None,
    *,
    load_options: LoadOptions,
) -> None:
    """Time the candidates for each layer on this CPU, and keep the best in the cache."""
    from convlet.backends.cpu.tuning.tuner import TRIALS, tune
    from convlet.loading.source import locate
    from convlet.passes import optimize
    from convlet.system.cores import usable_cores

    source = locate(model, load_options)
    graph, precision = optimize(source.graph()), source.options.precision or "exact"
    with reporting() as progress:
        progress("Tuning", 0, TRIALS)
        done = itertools.count(1)

        def advance() -> None:
            progress("Tuning", next(done), TRIALS)

        outcome = tune(graph, threads or usable_cores(), advance, precision)
    print(
        f"Found a better schedule for {outcome.changed} of {outcome.kinds} kinds of layer: "
        f"{outcome.seconds_before * 1e3:.2f} ms untuned, {outcome.seconds_after * 1e3:.2f} ms now."
    )
