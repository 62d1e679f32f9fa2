"""A board's measured times beside the predicted ones, as a check of the prediction.

The recorded counts are of the test data's models. Without that data, the benchmark builds its own
graphs, whose predicted times would differ by up to 5%.
"""

import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import convlet
from benchmarks import engines, models, report
from benchmarks.armcount import record
from benchmarks.armcount.prediction import CORES, PI_4, PI_5, TIMINGS
from benchmarks.timing import in_turns

_NAMES = {PI_5: r"Raspberry Pi (Compute Module )?5", PI_4: r"Raspberry Pi (Compute Module )?4"}
_COUNTED_AS = {
    engines.EXACT: "convlet",
    engines.FAST: "convlet-fast",
    "ncnn": "ncnn",
    "LiteRT": "litert",
}
_PRECISIONS = {engines.EXACT: "exact", engines.FAST: "fast"}
_IMAGES = 3  # for each worker in a turn


def this_board() -> str | None:
    """The CPU's name, if this machine is a board whose times are predicted."""
    file = Path("/proc/device-tree/model")
    name = file.read_text() if file.exists() else ""
    return next((cpu for cpu, pattern in _NAMES.items() if re.match(pattern, name)), None)


def markdown(results: list[report.Result], cpu: str) -> str:
    """The table. Making it also times Convlet with every core busy on an image of its own."""
    heading = f"### Measured and predicted for a {TIMINGS[cpu].name}, milliseconds"
    titles = ("Model", "Engine", "Run", "Measured", "Predicted", "Measured / predicted")
    rows = [report.table_row(*cells) for cells in _rows(results, cpu)]
    lines = [report.table_row(*titles), "|" + "---|" * len(titles), *rows]
    return "\n".join(["", heading, "", *(lines if rows else ["None of these was counted."]), ""])


def _rows(results: list[report.Result], cpu: str) -> Iterator[tuple[str, ...]]:
    counts = record.read()
    for model in dict.fromkeys(result.model for result in results):
        by_threads = {result.threads: result.seconds for result in results if result.model == model}
        for engine, counted_as in _COUNTED_AS.items():
            if not (entry := counts.get(f"{cpu}:{counted_as}:{model}")):
                continue
            times = TIMINGS[cpu].predict(entry.work)
            runs = {
                "1 thread": (by_threads.get(1, {}).get(engine), times.one),
                f"{CORES} threads": (by_threads.get(CORES, {}).get(engine), times.four),
            }
            if engine in _PRECISIONS and any(engine in timed for timed in by_threads.values()):
                runs[f"{CORES} workers"] = _busy_seconds(model, _PRECISIONS[engine]), times.busy
            for run, (seconds, predicted) in runs.items():
                if seconds:
                    figures = (1e3 * seconds, predicted, 1e3 * seconds / predicted)
                    yield model, engine, run, *(f"{figure:.2f}" for figure in figures)


def _busy_seconds(name: str, precision: str) -> float:
    model = convlet.load(models.path(name), threads=1, precision=precision)
    images = [models.noise(model.input_shape, model.input_dtype)] * (CORES * _IMAGES)
    with ThreadPoolExecutor(CORES) as pool:
        seconds = in_turns({name: lambda: list(pool.map(model.run, images))}, rounds=1)
    return seconds[name] / len(images)
