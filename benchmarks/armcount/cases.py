"""Counts one engine's inference of one model on one CPU."""

import hashlib
import json
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

import numpy as np

from benchmarks import convert, models
from benchmarks.armcount import hotspots, machine
from benchmarks.armcount.prediction import TIMINGS, Work
from benchmarks.armcount.pricing import Prices, read_blocks
from convlet.graph import Array
from convlet.system.cores import usable_cores

ENGINES = ("convlet", "convlet-fast", "ncnn", "ncnn-f32", "litert")
HERE = Path(__file__).parent
NCNN_SHAPE = (1, 3, 224, 224)


@dataclass(frozen=True)
class Case:
    cpu: str
    engine: str
    model: str  # a file, or a name that benchmarks.models knows

    @classmethod
    def parse(cls, text: str) -> Self:
        cpu, engine, model = text.split(":", 2)
        if cpu not in machine.BOARDS or engine not in ENGINES:
            raise ValueError(text)
        return cls(cpu, engine, model)

    def __str__(self) -> str:
        return f"{self.cpu}:{self.engine}:{self.model}"

    @property
    def ours(self) -> bool:
        return self.engine.startswith("convlet")


@dataclass(frozen=True)
class Count:
    instructions: int
    cycles: int
    past_cache: int  # as in `Work`, or 0 for a CPU whose times are not predicted
    past_share: int
    weight_bytes: int  # of Convlet's plan, or of a peer's file, which it may repack into more
    error: float | None  # the largest, over the reference's largest output
    mix: dict[str, float]  # the commonest instructions' shares
    profile: str = ""

    @property
    def work(self) -> Work:
        return Work(self.cycles, self.past_cache, self.past_share)


def count_all(cases: Iterable[Case], hot_blocks: int | None = None) -> Iterator[tuple[Case, Count]]:
    """In order, with an emulator on each core. With `hot_blocks`, each has a profile."""
    machine.set_up()
    files = {case: _files(case) for case in cases}
    with ThreadPoolExecutor(usable_cores()) as pool:
        counts = pool.map(lambda case: _count(case, *files[case], hot_blocks), files)
        yield from zip(files, counts, strict=True)


def _files(case: Case) -> tuple[Path, Path]:
    """The model as it was named, and as the engine takes it."""
    source = models.path(case.model).resolve()
    converted = case.engine.startswith("ncnn") and source.suffix == ".onnx"
    return source, convert.as_ncnn(source, NCNN_SHAPE) if converted else source


def _count(case: Case, source: Path, file: Path, hot_blocks: int | None) -> Count:
    """A peer is emulated only once for each model and version."""
    if case.ours or hot_blocks is not None:
        return _emulate(case, source, file, hot_blocks)
    versions = sorted(path.name for path in machine.SITE.glob("*.dist-info"))
    setting = f"{case.cpu} {case.engine} {versions} {_caches(case.cpu)}"
    key = _digest(setting, file, _weights(file), HERE / "traffic.c")
    kept = machine.WORK / "peers" / f"{key}.json"
    if not kept.exists():
        count = _emulate(case, source, file, None)
        kept.parent.mkdir(exist_ok=True)
        kept.write_text(json.dumps(asdict(count)))
    return Count(**json.loads(kept.read_text()))


def _emulate(case: Case, source: Path, file: Path, hot_blocks: int | None) -> Count:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        settings = {
            "BLOCKS_OUT": f"{folder}/blocks",
            "TRAFFIC_OUT": f"{folder}/traffic",
            "CONVLET_CACHE_DIR": f"{folder}/cache",
        }
        traffic = [str(machine.TRAFFIC_PLUGIN), *(f"bytes={size}" for size in _caches(case.cpu))]
        plugins = ("-plugin", machine.BLOCKS_PLUGIN, "-plugin", ",".join(traffic))
        command = [*machine.python(case.cpu, *plugins), HERE / "guest.py"]
        arguments = (case.engine, file, folder / "result.npz")
        machine.call(*command, *arguments, env=machine.environment() | settings)
        blocks, result = read_blocks(folder / "blocks"), dict(np.load(folder / "result.npz"))
        moved = [int(line.split()[1]) for line in (folder / "traffic").read_text().splitlines()]
        weights = next(folder.rglob("*.plan")) if case.ours else _weights(file)
        weight_bytes = weights.stat().st_size
        kept = machine.BUILD / f"{case.cpu}-{case.engine}-{source.stem}.npz"
        shutil.copy(folder / "result.npz", kept)

    prices, report = Prices(blocks), ""
    if hot_blocks is not None:
        report = hotspots.describe(blocks, prices, int(result["library_address"]), hot_blocks)
    error = _error(source, result["input"], result["output"])
    work = Work(round(prices.cycles), *(moved or (0, 0)))
    return Count(prices.instructions, *work, weight_bytes, error, prices.mix, report)


def _caches(cpu: str) -> tuple[int, ...]:
    return (TIMINGS[cpu].cache, TIMINGS[cpu].share) if cpu in TIMINGS else ()


def _error(source: Path, x: Array, y: Array) -> float | None:
    """Against ONNX Runtime in f32 on this machine or, for a TFLite file, against LiteRT."""
    from benchmarks import engines

    reference = {".onnx": engines.onnx_runtime, ".tflite": engines.litert}.get(source.suffix)
    if reference is None:
        return None
    expected = np.array(reference(source, x, 1)(), np.float64).ravel()
    return float(np.abs(y.ravel() - expected).max() / np.abs(expected).max())


def _weights(file: Path) -> Path:
    separate = file.with_suffix(".bin")
    return separate if file.suffix == ".param" and separate.exists() else file


def _digest(text: str, *files: Path) -> str:
    contents = (file.read_bytes() for file in files)
    return hashlib.sha256(b"".join([text.encode(), *contents])).hexdigest()[:32]
