"""Timing in turns. A machine's speed drifts, so only ratios from one run mean anything."""

import statistics
import time
from collections.abc import Callable, Mapping


def in_turns(
    runs: Mapping[str, Callable[[], object]], rounds: int = 4, turn: float = 0.25, pause: float = 0
) -> dict[str, float]:
    """Calls each function for `turn` seconds in each round, and gives its lowest median time.

    `pause` lets the spinning threads of the previous runtime fall asleep.
    """
    best = dict.fromkeys(runs, float("inf"))
    for _ in range(rounds):
        for name, run in runs.items():
            time.sleep(pause)
            run()
            times, end = list[float](), time.perf_counter() + turn
            while (start := time.perf_counter()) < end or len(times) < 3:
                run()
                times.append(time.perf_counter() - start)
            best[name] = min(best[name], statistics.median(times))
    return best


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_header(*cells: str) -> None:
    print_row(*cells)
    print("|" + "---|" * len(cells))
