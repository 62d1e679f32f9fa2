"""A model's other plans: the one that gives its features, and the one that gives its heat maps."""

from dataclasses import replace
from typing import TYPE_CHECKING, Literal, TypeAlias

from convlet.errors import ConvletError
from convlet.graph import Graph
from convlet.loading.options import LoadOptions
from convlet.loading.prepare import Prepared, prepare_source
from convlet.loading.source import Source, locate
from convlet.scores import embedding
from convlet.system import cache

if TYPE_CHECKING:
    from convlet.loading.features import Features

__all__ = ["NoHeatMap", "Variant", "embedding", "prepare_variant"]

Variant: TypeAlias = Literal["features", "heat"]


class NoHeatMap(ConvletError):
    """The model's scores do not come from pooling a map."""


def prepare_variant(model: str, options: LoadOptions, variant: Variant) -> Prepared:
    """Its version and recipe are the whole model's. The network is never used."""
    source = locate(model, options, download=False)
    if variant == "features":
        return prepare_source(source, features=True)
    heat = prepare_source(_HeatSource(**vars(source)), features=True)
    return replace(heat, version=prepare_source(source).version)


class _HeatSource(Source):
    """A model whose features are the scores of each class at each position."""

    def content_hash(self) -> str:
        return cache.digest(super().content_hash(), "heat")

    def features(self, graph: Graph) -> "Features":
        from convlet.loading import heat

        try:
            return heat.find(graph)
        except heat.NotPooled as reason:
            raise NoHeatMap(f"{self.id} has no heat map: {reason}.") from None
