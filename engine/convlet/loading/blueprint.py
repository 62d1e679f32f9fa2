"""What to compile. Models with equal blueprints share one plan."""

from dataclasses import astuple, dataclass

from convlet import backends
from convlet.loading.source import Source
from convlet.system import cache


@dataclass(frozen=True)
class Blueprint:
    content: str  # a hash of the model's files
    size: tuple[int, int] | None
    device: str
    precision: str
    scores: str | None  # the name of their tensor, if that was given
    class_counts: tuple[int, ...] | None  # of the given labels, which can select the scores
    features: str | None
    features_optional: bool  # whether to compile even if that tensor does not exist
    format_1: bool  # whether its metadata is read as it was for that format
    tensors: tuple[str, ...]  # that replace all other outputs, for `Model.extract`

    @classmethod
    def of(cls, source: Source, tensors: tuple[str, ...] = ()) -> "Blueprint":
        options, unchecked = source.options, source.manifest.unchecked_features
        return cls(
            content=source.content_hash(),
            size=options.size,
            device=source.device,
            precision=options.precision or "exact",
            scores=options.scores,
            class_counts=source.class_counts if options.labels else None,
            features=options.features,
            features_optional=unchecked is not None and unchecked == options.features,
            format_1=source.manifest.format_1,
            tensors=tensors,
        )

    def key(self) -> str:
        """Names the plan in the cache. It also covers this machine and this build of the engine."""
        return cache.digest(astuple(self), backends.for_device(self.device).fingerprint())
