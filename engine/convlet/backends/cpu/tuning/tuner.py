"""Times each layer's most promising schedules on this CPU, and remembers the winners.

Candidates run inside the whole model, with the caches as they will be in service. Trial n uses
the n-th candidate of every layer at once, so tuning costs a few compilations, not thousands.
"""

import json
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from convlet.backends.cpu import target
from convlet.backends.cpu.compiler import compile_in_memory
from convlet.backends.cpu.context import Context
from convlet.backends.cpu.plan import Plan
from convlet.backends.cpu.scheduling.cost import cycles
from convlet.backends.cpu.scheduling.schedules import Schedule
from convlet.backends.cpu.tuning.measure import layer_times
from convlet.errors import ConvletError
from convlet.graph import Graph
from convlet.system import cache

TRIALS = 12
TRIAL_SECONDS, FINAL_SECONDS = 0.6, 1.0  # of timing for each trial, and for the reported outcome
_MAX_COST_RATIO = 2.0  # schedules whose estimate is further above the cheapest are not timed
_MARGIN = 0.98  # a winner must beat the cost model's choice by more than noise does


@dataclass(frozen=True)
class Outcome:
    kinds: int  # distinct kinds of layer that were timed
    changed: int  # how many of those have a new schedule
    seconds_before: float
    seconds_after: float


def tune(
    graph: Graph, threads: int, advance: Callable[[], None] = lambda: None, precision: str = "exact"
) -> Outcome:
    """Tunes an optimised graph. Calls `advance` after each of `TRIALS` trials."""
    context = Context()
    ratios: defaultdict[str, dict[str, float]] = defaultdict(dict)
    base, base_choices = _trial(graph, 0, precision)
    for trial in range(1, TRIALS + 1):
        plan, choices = _trial(graph, trial, precision)
        before, after = layer_times(context, [base, plan], threads, TRIAL_SECONDS)
        for signature, (schedule, layers) in choices.items():
            default, default_layers = base_choices[signature]
            ratio = after[layers].sum() / max(before[default_layers].sum(), 1e-9)
            ratios[signature].setdefault(default, _MARGIN)
            ratios[signature].setdefault(schedule, ratio)
        advance()
    winners = {key: min(timed, key=timed.__getitem__) for key, timed in ratios.items()}
    _save(target.read_tuning() | winners)
    tuned = compile_in_memory(graph, precision=precision)
    times = layer_times(context, [base, tuned], threads, FINAL_SECONDS)
    changed = sum(winners[key] != base_choices[key][0] for key in winners)
    return Outcome(len(winners), changed, *(float(np.sum(each)) for each in times))


def _trial(
    graph: Graph, trial: int, precision: str
) -> tuple[Plan, dict[str, tuple[str, list[int]]]]:
    """The plan, and for each signature its schedule and the layers that ran with it."""
    choices: dict[str, tuple[str, list[int]]] = {}

    def choose(_: str, schedules: list[Schedule]) -> Schedule:
        most = _MAX_COST_RATIO * cycles(schedules[0], target.current())
        candidates = _varied([s for s in schedules if cycles(s, target.current()) <= most])
        return candidates[trial % len(candidates)]

    def emitted(signature: str, schedule: Schedule, layers: range) -> None:
        choices.setdefault(signature, (schedule.key, []))[1].extend(layers)

    return compile_in_memory(graph, choose, emitted=emitted, precision=precision), choices


def _varied(schedules: list[Schedule]) -> list[Schedule]:
    """Reorders schedules so that the best of each form comes before the second best of any."""
    seen: defaultdict[str, int] = defaultdict(int)
    ranks = []
    for schedule in schedules:
        ranks.append(min(seen[schedule.form], 1))
        seen[schedule.form] += 1
    return [schedules[i] for i in sorted(range(len(schedules)), key=ranks.__getitem__)]


def _save(winners: dict[str, str]) -> None:
    try:
        with cache.writing(target.tuning_file()) as file:
            file.write(json.dumps(winners, indent=1, sort_keys=True).encode())
    except OSError as error:
        raise ConvletError(
            f"cannot keep the results in {cache.directory()}: {error.strerror}. "
            "Set CONVLET_CACHE_DIR to a folder that can be written."
        ) from None
