"""Compiles a model unless its plan is in the cache, and gives the plan open and described.

With a cached plan, no parser, pass or compiler is imported.
"""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import BinaryIO

from convlet import backends
from convlet.backends.planfile import PlanFile, unnamed_file
from convlet.errors import ConvletError, DamagedPlan
from convlet.graph import Graph
from convlet.loading.info import ModelInfo
from convlet.loading.options import NO_OPTIONS, OPTIONS, LoadOptions
from convlet.loading.outputs import put_first
from convlet.loading.recipe import Facts, Recipe, resolve
from convlet.loading.source import Source, locate
from convlet.system import cache


@dataclass(frozen=True)
class Prepared(ModelInfo):
    """A model with its plan open. Another process needs `to_dict()` and `plan.descriptor`."""

    plan: PlanFile = field(compare=False)


def fetch(model: str | os.PathLike[str], options: LoadOptions = NO_OPTIONS) -> None:
    """Downloads a model's files, unless they are here, and neither parses nor compiles them."""
    locate(model, options)


def prepare(
    model: str | os.PathLike[str], options: LoadOptions = NO_OPTIONS, download: bool = True
) -> Prepared:
    """Without `download`, the network is never used."""
    return prepare_source(locate(model, options, download))


def prepare_source(source: Source, wanted: Sequence[str] = (), features: bool = False) -> Prepared:
    """`wanted` tensors replace the outputs. With `features`, the one output is what `embed` gives.

    The version and the recipe are those of the whole model in either case.
    """
    content = source.content_hash()
    plan = _plan(source, content, wanted, features)
    facts = Facts.from_dict(plan.extra)
    if (chosen := source.with_scores_chosen(facts.sizes(), facts.metadata)) is not source:
        return prepare_source(chosen, wanted, features)
    recipe = resolve(source.id, source.manifest, facts)
    local = [*([] if source.pinned else source.files()), source.options.labels]
    return _prepared(
        plan,
        recipe,
        source.id,
        _version(source, content, recipe),
        source.device,
        tuple(str(file) for file in local if isinstance(file, Path)),
    )


def prepare_graph(graph: Graph, recipe: Recipe) -> Prepared:
    """An optimised graph for the CPU, which is needed only once and so stays out of the cache.

    Consumes `graph`, so that its weights are gone before the plan's are mapped.
    """

    def write(file: BinaryIO) -> None:
        backends.for_device("cpu").compile(graph, file, NO_OPTIONS.choices(), {})
        graph.nodes.clear()

    return _prepared(_in_memory(write), recipe)


def reopen(info: ModelInfo, descriptor: int) -> Prepared:
    """What another process has prepared. The descriptor stays the caller's to close.

    Raises `DamagedPlan` if the file has changed since, or the native library has.
    """
    return Prepared(**info.as_fields(), plan=PlanFile.open(descriptor, info.seal))


def _prepared(
    plan: PlanFile,
    recipe: Recipe,
    id: str = "",
    version: str = "",
    device: str = "cpu",
    files: tuple[str, ...] = (),
) -> Prepared:
    described = plan.input, plan.outputs, plan.layers
    return Prepared(id, version, device, *described, recipe, files, plan.file.seal, plan)


def _version(source: Source, content: str, recipe: Recipe) -> str:
    """Follows whatever can change an answer. An option that is not set leaves it as it was."""
    given = source.options.given(lambda option: not (option.file or option.preprocess))
    others = {
        k: v for k, v in given.items() if k not in ("device", "crop") and v != OPTIONS[k].default
    }
    choices = (recipe.activation, recipe.labels, recipe.preprocess, source.device, *others.items())
    return cache.digest(content, *choices)[:8]


def _plan(source: Source, content: str, wanted: Sequence[str], features: bool) -> PlanFile:
    """From the cache, or else compiled into it or, if it is read-only or full, into memory."""
    backend = backends.for_device(source.device)
    choices = source.options.choices()
    ends = (
        source.options.scores,
        list(wanted),
        features and (source.options.features, source.labelled),
    )
    key = cache.digest(content, choices, source.device, ends, backend.fingerprint())
    path = cache.plan_path(key)
    with suppress(DamagedPlan):
        return _from_cache(path)

    def write(file: BinaryIO) -> None:
        from convlet.passes import optimize

        graph = source.imported()  # the key knows nothing of the labels, which may choose too
        if source.options.scores:
            put_first(graph, source.options.scores)
        facts = Facts.of(graph)
        graph = source.features(graph).extractor() if features else optimize(graph, wanted)
        backend.compile(graph, file, choices, asdict(facts))
        # Otherwise the old content's key would lead to the new content's plan for ever.
        if source.content_hash() != content:
            raise ConvletError(f"{source.path} changed while it was being read. Load it again.")

    try:
        cache.store_plan(path, write)
    except OSError:
        return _in_memory(write)
    return _from_cache(path)


def _from_cache(path: Path) -> PlanFile:
    cache.mark_used(path)  # first, or it would break the seal
    return PlanFile.open(path)


def _in_memory(write: Callable[[BinaryIO], None]) -> PlanFile:
    with unnamed_file() as file:
        write(file)
        return PlanFile.open(file.fileno())
