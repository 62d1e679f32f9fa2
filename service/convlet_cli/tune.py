"""`convlet tune`"""

from convlet.loading.options import LoadOptions
from convlet_cli import options


@options.with_load_flags(without=("device",))
def command(
    model: options.Model,
    threads: options.Threads = None,
    *,
    load_options: LoadOptions,
) -> None:
    """Time the candidates for each layer on this CPU, and keep the best in the cache."""
    from rich.console import Console
    from rich.progress import Progress

    from convlet.backends.cpu.tuning.tuner import TRIALS, tune
    from convlet.loading.source import locate
    from convlet.passes import optimize
    from convlet.system.cores import usable_cores

    graph = optimize(locate(model, load_options).graph())
    with Progress(console=Console(stderr=True), transient=True, auto_refresh=False) as progress:
        task = progress.add_task("Tuning", total=TRIALS)
        progress.refresh()  # by hand, as a drawing thread would disturb the timings
        outcome = tune(
            graph, threads or usable_cores(), lambda: progress.update(task, advance=1, refresh=True)
        )
    print(
        f"Found a better schedule for {outcome.changed} of {outcome.kinds} kinds of layer: "
        f"{outcome.seconds_before * 1e3:.2f} ms untuned, {outcome.seconds_after * 1e3:.2f} ms now."
    )
