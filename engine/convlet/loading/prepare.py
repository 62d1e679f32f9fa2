"""Compiles a model unless its plan is in the cache, and describes the result.

With a cached plan, no parser, pass or compiler is imported.
"""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import BinaryIO

from convlet.backends.interface import Layer, TensorInfo
from convlet.backends.planfile import DamagedPlan, PlanFile, unnamed_file
from convlet.errors import ConvletError
from convlet.loading.settings import Facts, Settings, resolve
from convlet.loading.source import Source, locate
from convlet.system import cache


@dataclass(frozen=True)
class Prepared:
    """A compiled model, in plain values that can be pickled for another process."""

    id: str
    version: str  # a hash of the model's content and of what its manifest chooses
    plan: Path | int  # without a writable cache, a memfd that the caller closes
    input: TensorInfo
    outputs: tuple[TensorInfo, ...]
    layers: tuple[Layer, ...]
    settings: Settings  # labels, preprocessing and how scores are made
    device: str = "cpu"

    @property
    def precision(self) -> str:
        """Whichever does most of the arithmetic: "f32" or "int8"."""
        flops = [layer.flops * (1 if layer.precision == "int8" else -1) for layer in self.layers]
        return "int8" if sum(flops) > 0 else "f32"


def prepare(
    model: str | os.PathLike[str],
    *,
    preset: str | None = None,
    labels: str | os.PathLike[str] | None = None,
    weights: str | os.PathLike[str] | None = None,
    size: tuple[int, int] | None = None,
    device: str | None = None,
    wanted: Sequence[str] = (),
    download: bool = True,
) -> Prepared:
    """`wanted` tensors replace the outputs. Without `download`, the network is never used."""
    source = locate(
        model,
        preset=preset,
        labels=labels,
        weights=weights,
        size=size,
        device=device,
        download=download,
    )
    return prepare_source(source, wanted, download)


def prepare_source(source: Source, wanted: Sequence[str] = (), download: bool = True) -> Prepared:
    from convlet.backends.cpu.target import fingerprint

    content = source.content_hash()
    path = cache.plan_path(
        cache.digest(content, source.size, source.device, list(wanted), fingerprint())
    )
    file: Path | int = path
    plan: PlanFile | None = None
    with suppress(DamagedPlan, OSError):
        plan = PlanFile.open(path)
        cache.mark_used(path)
    if plan is None:
        file = _store(path, lambda target: _compile(source, content, wanted, target))
    try:
        plan = plan or PlanFile.open(file)
        settings = resolve(source.id, source.manifest, Facts.from_dict(plan.extra), download)
    except BaseException:
        if isinstance(file, int):
            os.close(file)
        raise
    choices = (settings.activation, settings.labels, settings.preprocess, source.device)
    version = cache.digest(content, *choices)[:8]
    return Prepared(
        source.id, version, file, plan.input, plan.outputs, plan.layers, settings, source.device
    )


def _compile(source: Source, content: str, wanted: Sequence[str], file: BinaryIO) -> None:
    from convlet.backends.cpu import compiler as cpu
    from convlet.backends.gpu import compiler as gpu
    from convlet.passes import optimize

    graph = source.graph()
    facts = Facts.of(graph)
    compile_plan = gpu.compile_plan if source.device == "gpu" else cpu.compile_plan
    compile_plan(optimize(graph, wanted), file, asdict(facts))
    # Otherwise the old content's key would lead to the new content's plan for ever.
    if source.content_hash() != content:
        raise ConvletError(f"{source.path} changed while it was being read. Load it again.")


def _store(path: Path, write: Callable[[BinaryIO], None]) -> Path | int:
    """Writes a plan into the cache or, if that is read-only or full, into memory."""
    with suppress(OSError):
        with cache.writing(path) as file:
            write(file)
            file.flush()
            os.fsync(file.fileno())  # boards lose power
        cache.prune()
        return path
    with unnamed_file() as file:
        write(file)
        file.flush()
        return os.dup(file.fileno())
