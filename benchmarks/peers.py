"""Times Convlet in turns with ONNX Runtime, OpenVINO, ncnn and LiteRT, and prints the ratios."""

import argparse
import os
import sys
import tempfile
from pathlib import Path
from statistics import geometric_mean

import numpy as np

from benchmarks import engines, models
from benchmarks.timing import in_turns, print_header, print_row
from convlet.backends.cpu.tuning.measure import noise
from convlet.loading.prepare import prepare
from convlet.system import native


def compare(name: str, threads: int, rounds: int) -> tuple[str, dict[str, float]]:
    """The model's precision, and each engine's seconds."""
    path = models.path(name)
    prepared = prepare(path)
    x, runs = noise(prepared.input), {}
    for engine in engines.able_to_run(path, prepared.precision == "int8"):
        try:
            run = engines.ENGINES[engine](path, x, threads)
            answer = np.array(run(), np.float64).reshape(-1)
        except Exception as error:
            if engine == "Convlet":
                raise
            print(f"{engine} cannot run {name}: {error}", file=sys.stderr)
            continue
        runs[engine] = run
        if engine == "Convlet":
            ours = answer
        elif (
            prepared.precision == "f32" and np.abs(answer - ours).max() > 1e-3 * np.abs(ours).max()
        ):
            print(f"{engine} gives another answer than Convlet on {name}", file=sys.stderr)
    return prepared.precision, in_turns(runs, rounds, pause=0.25 if threads > 1 else 0)


def draw(ratios: dict[tuple[str, int], dict[str, float]], file: Path) -> None:
    from matplotlib import pyplot

    counts = sorted({threads for _, threads in ratios})
    names = list(dict.fromkeys(name for group in ratios.values() for name in group))
    figure, axes = pyplot.subplots(figsize=(8, 1.2 + 0.36 * len(names)), layout="constrained")
    for index, threads in enumerate(counts):
        found = {n: r for (_, t), group in ratios.items() if t == threads for n, r in group.items()}
        places = np.arange(len(names)) + 0.8 * ((index + 0.5) / len(counts) - 0.5)
        values, label = [found[name] for name in names], f"{threads} thread{'s' * (threads > 1)}"
        bars = axes.barh(places, values, 0.8 / len(counts), label=label)
        axes.bar_label(bars, fmt="%.2f", padding=2, fontsize=8)
    axes.axvline(1, color="black", linewidth=1)
    axes.set_yticks(range(len(names)), names)
    axes.set_xlabel("Convlet's time over the fastest peer's (lower is better)")
    axes.margins(x=0.08)
    axes.invert_yaxis()
    figure.legend(loc="outside upper right", ncols=len(counts), frameon=False)
    figure.savefig(file, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=[*models.FLOAT, *models.INT8])
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--rounds", type=int, default=6)
    parser.add_argument("--chart", type=Path, help="draw the ratios into this image file")
    arguments = parser.parse_args()

    ratios: dict[tuple[str, int], dict[str, float]] = {}
    print(f"Milliseconds for one image, on {native.isa()}\n")
    print_header("Model", "Threads", *engines.ENGINES, "Ratio")
    with tempfile.TemporaryDirectory() as cache:
        os.environ["CONVLET_CACHE_DIR"] = cache  # so that no tuning takes part
        for name in arguments.models:
            for threads in arguments.threads:
                precision, seconds = compare(name, threads, arguments.rounds)
                ratio = seconds["Convlet"] / min(s for e, s in seconds.items() if e != "Convlet")
                ratios.setdefault((precision, threads), {})[name] = ratio
                times = (f"{1e3 * seconds[e]:.2f}" if e in seconds else "" for e in engines.ENGINES)
                print_row(name, threads, *times, f"{ratio:.2f}")
    print()
    for (precision, threads), group in ratios.items():
        print(
            f"{precision}, {threads} thread(s): geometric mean {geometric_mean(group.values()):.2f}"
        )
    if arguments.chart:
        draw(ratios, arguments.chart)


if __name__ == "__main__":
    main()
