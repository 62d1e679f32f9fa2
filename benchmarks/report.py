"""The peer benchmark's results as Markdown, and as a chart."""

import datetime
import platform
import re
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path
from statistics import geometric_mean

import numpy as np

from benchmarks.engines import DEFAULT_PEERS, ENGINES, EXACT, F32_PEERS, FAST
from convlet.system import native
from convlet.system.cores import usable_cores

PACKAGES = ("convlet", "onnxruntime", "openvino", "ncnn", "ai-edge-litert")

# A ratio is an engine's time over that of the fastest of some others.
FLOAT_RATIOS = {
    "Exact / f32 peers": (EXACT, F32_PEERS),
    "Fast / default peers": (FAST, DEFAULT_PEERS),
    "Fast / exact": (FAST, (EXACT,)),
}
INT8_RATIOS = {"Convlet / peers": (EXACT, (*F32_PEERS, *DEFAULT_PEERS))}


@dataclass
class Result:
    model: str
    group: str  # the name of its set, or of its precision
    threads: int
    seconds: dict[str, float] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def ratios(self) -> dict[str, float | None]:
        named = INT8_RATIOS if self.group == "int8" else FLOAT_RATIOS
        return {name: self._ratio(*engines) for name, engines in named.items()}

    def _ratio(self, engine: str, others: tuple[str, ...]) -> float | None:
        rivals = [self.seconds[other] for other in others if other in self.seconds]
        return self.seconds[engine] / min(rivals) if rivals and engine in self.seconds else None


def markdown(results: list[Result], method: str) -> str:
    lines = [*_machine(), f"- Method: {method}"]
    for group, threads in dict.fromkeys((result.group, result.threads) for result in results):
        rows = [result for result in results if (result.group, result.threads) == (group, threads)]
        lines += ["", f"### {group}, {_threads(threads)}, milliseconds", "", *_table(rows)]
    notes = dict.fromkeys(f"- {note}" for result in results for note in result.notes)
    return "\n".join([*lines, "", *notes]).strip() + "\n"


def _machine() -> Iterator[str]:
    described = subprocess.check_output(["env", "LC_ALL=C", "lscpu"], text=True)
    cpus = " and ".join(re.findall(r"^ *Model name: +(.+)", described, re.MULTILINE))
    if (board := Path("/proc/device-tree/model")).exists():
        cpus += f" in a {board.read_text().rstrip(chr(0))}"
    yield f"- CPU: {cpus}, {usable_cores()} usable cores, {native.isa()} kernels"
    yield f"- OS: {platform.freedesktop_os_release()['PRETTY_NAME']}, {platform.platform()}"
    installed = (found for name in PACKAGES for found in metadata.distributions(name=name))
    versions = dict.fromkeys(f"{found.name} {found.version}" for found in installed)
    yield f"- Versions: Python {platform.python_version()}, {', '.join(versions)}"
    yield f"- Date: {datetime.date.today()}"


def _table(rows: list[Result]) -> Iterator[str]:
    engines = [name for name in ENGINES if any(name in row.seconds for row in rows)]
    titles = list(rows[0].ratios())
    yield table_row("Model", *engines, *titles)
    yield "|" + "---|" * (1 + len(engines) + len(titles))
    for row in rows:
        times = (
            f"{1e3 * row.seconds[name]:.2f}" if name in row.seconds else "" for name in engines
        )
        ratios = (f"{ratio:.2f}" if ratio else "" for ratio in row.ratios().values())
        yield table_row(row.model, *times, *ratios)
    means = (_mean([row.ratios()[title] for row in rows]) for title in titles)
    yield table_row("**Geometric mean**", *[""] * len(engines), *means)


def _mean(ratios: list[float | None]) -> str:
    if not (known := list(filter(None, ratios))):
        return ""
    return f"**{geometric_mean(known):.2f}**" + f" ({len(known)} of them)" * (None in ratios)


def table_row(*cells: str) -> str:
    return f"| {' | '.join(cells)} |"


def _threads(count: int) -> str:
    return f"{count} thread{'s' * (count > 1)}"


def draw(results: list[Result], file: Path) -> None:
    """A panel for each number of threads, with a bar for each ratio against the peers."""
    from matplotlib import pyplot

    counts = sorted({result.threads for result in results})
    names = list(dict.fromkeys(result.model for result in results))
    size = (2 + 4 * len(counts), 1.4 + 0.4 * len(names))
    figure, panels = pyplot.subplots(
        1, len(counts), sharex=True, sharey=True, squeeze=False, figsize=size, layout="constrained"
    )
    offsets = {"Exact / f32 peers": -0.2, "Fast / default peers": 0.2, "Convlet / peers": 0.0}
    for axes, threads in zip(panels[0], counts, strict=True):
        found = {result.model: result.ratios() for result in results if result.threads == threads}
        for title, offset in offsets.items():
            values = [found[name].get(title) or np.nan for name in names]
            label = title.replace("Convlet", "int8")
            bars = axes.barh(np.arange(len(names)) + offset, values, 0.4, label=label)
            axes.bar_label(bars, fmt="%.2f", padding=2, fontsize=8)
        axes.axvline(1, color="black", linewidth=1)
        axes.set_title(_threads(threads))
        axes.margins(x=0.1)
    axes.set_yticks(range(len(names)), names)
    axes.invert_yaxis()
    figure.supxlabel("Convlet's time over the fastest peer's (lower is better)", fontsize=10)
    figure.legend(
        *axes.get_legend_handles_labels(), loc="outside upper right", ncols=3, frameon=False
    )
    figure.savefig(file, dpi=110)
