"""A load, from top to bottom: find the files, compile unless the plan is in the cache, describe it.

With a cached plan, no parser, pass or compiler is imported.
"""

import os
from contextlib import suppress
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import BinaryIO

from convlet.backends.planfile import PlanFile, unnamed_file
from convlet.errors import ConvletError, DamagedPlan
from convlet.loading.blueprint import Blueprint
from convlet.loading.info import Extras, ModelInfo, Recipe
from convlet.loading.options import NO_OPTIONS, LoadOptions
from convlet.loading.recipe import Facts, resolve
from convlet.loading.source import Source, locate
from convlet.system import cache


@dataclass(frozen=True)
class Prepared(ModelInfo):
    """A model with its plan open. Another process needs `info` and `plan.descriptor`."""

    plan: PlanFile = field(compare=False)

    @property
    def info(self) -> ModelInfo:
        return ModelInfo(*(getattr(self, each.name) for each in fields(ModelInfo)))

    @property
    def facts(self) -> Facts:
        return Facts.from_dict(self.plan.extra["facts"])


def prepare(
    model: str | os.PathLike[str], options: LoadOptions = NO_OPTIONS, download: bool = True
) -> Prepared:
    """Without `download`, the network is never used."""
    return prepare_source(locate(model, options, download))


def prepare_source(source: Source, tensors: tuple[str, ...] = ()) -> Prepared:
    """Opens a plan, compiling it if needed. `tensors` replace the model's outputs in it.

    The version and the recipe are those of the whole model, whatever `tensors` is.
    """
    blueprint = Blueprint.of(source, tensors)
    plan = _plan(blueprint, source)
    facts, extras = Facts.from_dict(plan.extra["facts"]), Extras(**plan.extra["extras"])
    recipe = resolve(source, facts)
    local = [*([] if source.pinned else source.files()), source.options.labels]
    return Prepared(
        id=source.id,
        version=_version(blueprint, recipe),
        device=source.device,
        input=plan.input,
        outputs=plan.outputs[: extras.first],
        extras=extras,
        layers=plan.layers,
        recipe=recipe,
        made=source.manifest.made,
        files=tuple(str(file) for file in local if isinstance(file, Path)),
        seal=plan.file.seal,
        plan=plan,
    )


def reopen(info: ModelInfo, descriptor: int) -> Prepared:
    """What another process has prepared. The descriptor stays the caller's to close.

    Raises `DamagedPlan` if the file has changed since, or the native library has.
    """
    return Prepared(**vars(info), plan=PlanFile.open(descriptor, info.seal))


def _version(blueprint: Blueprint, recipe: Recipe) -> str:
    """Hashes everything that can change an answer. Unset options do not affect the hash."""
    options = ((key, getattr(blueprint, key)) for key in ("scores", "features", "precision"))
    others = [each for each in options if each[1] and each != ("precision", "exact")]
    choices = recipe.activation, recipe.labels, recipe.preprocess, blueprint.device
    return cache.digest(blueprint.content, *choices, *others)[:8]


def _plan(blueprint: Blueprint, source: Source) -> PlanFile:
    """Opens the cached plan, or compiles one: into the cache, or into memory if that fails."""

    def write(file: BinaryIO) -> None:
        from convlet.loading.compiling import write_plan

        write_plan(blueprint, source.graph(), file)
        # Otherwise the old content's key would lead to the new content's plan for ever.
        if source.content_hash() != blueprint.content:
            raise ConvletError(f"{source.path} changed while it was being read. Load it again.")

    path = cache.plan_path(blueprint.key())
    with suppress(DamagedPlan):
        return _from_cache(path)
    with suppress(OSError), cache.storing_plan(path, write):
        return _from_cache(path)
    with unnamed_file() as file:
        write(file)
        return PlanFile.open(file.fileno())


def _from_cache(path: Path) -> PlanFile:
    cache.mark_used(path)  # first, or it would break the seal
    return PlanFile.open(path)
