"""Resolves a model's name or path to its files, its options and its Graph."""

import os
from dataclasses import dataclass, replace
from functools import cached_property
from importlib import resources
from pathlib import Path
from typing import Any

from convlet import formats
from convlet.errors import ConvletError
from convlet.formats import checkpoint_files, exported
from convlet.formats.checkpoint_files import CONFIG, INDEX, WEIGHTS
from convlet.formats.identify import identify
from convlet.graph import Graph
from convlet.heads import scores
from convlet.labels import files as label_files
from convlet.labels import imagenet
from convlet.loading import download as hub_files
from convlet.loading import manifest as manifests
from convlet.loading.manifest import FILE_NAME, HUB_PREFIX, Manifest
from convlet.loading.options import NO_OPTIONS, LoadOptions
from convlet.loading.rules import is_name
from convlet.system import cache


@dataclass(frozen=True)
class Source:
    """A model whose files are on this machine."""

    id: str
    manifest: Manifest
    path: Path  # the graph's file, or a checkpoint's safetensors or their index
    pinned: str | None = None  # its hub name with the commit, if it came from the hub
    configuration: tuple[Path, ...] = ()  # transformers' files, beside an export with no manifest

    @property
    def is_checkpoint(self) -> bool:
        return checkpoint_files.is_checkpoint(self.path)

    @property
    def options(self) -> LoadOptions:
        """The manifest's options, overridden by the caller's."""
        return self.manifest.options

    @property
    def weights(self) -> Path | None:
        return Path(self.options.weights) if self.options.weights else None

    @property
    def device(self) -> str:
        return self.options.device or "cpu"

    @cached_property
    def class_names(self) -> tuple[str, ...] | str | None:
        """The names in the label file, or the keyword that was given in place of a file."""
        given = self.options.labels
        if given is None or isinstance(given, str):
            return given
        old = self.manifest.old_labels
        return label_files.read(*old) if old and old[0] == given else label_files.read(Path(given))

    @property
    def class_counts(self) -> tuple[int, ...]:
        """How many classes it was given names for. "index" names none."""
        return _counts(self.class_names)

    def with_options(self, **options: Any) -> "Source":
        chosen = self.options.overridden_by(LoadOptions(**options))
        return replace(self, manifest=replace(self.manifest, options=chosen))

    def files(self) -> list[Path]:
        """Every file that the Graph is made from, starting with `path`."""
        if self.is_checkpoint:
            return checkpoint_files.files(self.path)
        if self.weights or identify(self.path) != "ONNX":
            return [self.path, *formats.companions(self.path, self.weights)]
        # Finding external data takes the parser, so the answer is kept.
        key = cache.digest("companions", self.path, cache.content_hash(self.path))
        others = cache.recall(key)
        if others is None or not all(map(os.path.isfile, others)):
            others = [str(path) for path in formats.companions(self.path)]
            cache.remember(key, others)
        return [self.path, *map(Path, others), *self.configuration]

    def content_hash(self) -> str:
        try:
            return cache.digest([cache.content_hash(path) for path in self.files()])
        except OSError as error:
            raise ConvletError(f"cannot read {error.filename}: {error.strerror}") from None

    def graph(self) -> Graph:
        """A new Graph, with the scores as its first output."""
        graph = self._imported()
        if self.manifest.format_1:
            graph.metadata = graph.metadata.format_1 or graph.metadata
        counts = self.class_counts if self.options.labels else _counts(graph.metadata.labels)
        stated = [port for port in graph.outputs if port.name == graph.metadata.scores]
        fitting = (p.name for p in stated if any(label_files.fit(n, p.tensor.size) for n in counts))
        first = graph.metadata.scores if self.options.labels == "index" else next(fitting, None)
        scores.put_first(graph, self.options.scores or first, counts)
        return graph

    def _imported(self) -> Graph:
        if self.is_checkpoint:
            from convlet.formats import hub

            return hub.read(self.path, self.path.with_name(CONFIG), self.options.size)
        if self.configuration and not self.weights:
            return exported.read(self.path, self.configuration[0], self.options.size)
        return formats.read(self.path, self.weights, self.options.size)


def _counts(names: tuple[str, ...] | str | None) -> tuple[int, ...]:
    if isinstance(names, tuple):
        return (len(names),)
    return imagenet.CLASS_COUNTS if names == "imagenet" else ()


def locate(
    model: str | os.PathLike[str], options: LoadOptions = NO_OPTIONS, download: bool = True
) -> Source:
    """Finds a built-in id, a model folder, a model file, a hub name or a checkpoint's folder."""
    name, manifest = _manifest(model)
    manifest = replace(
        manifest, options=manifest.options.overridden_by(options.with_paths(absolute))
    )
    if isinstance(manifest.source, Path):
        path = _model_file(manifest.source)
        beside = exported.configuration(path) if manifest.bare else []
        source = Source(name, replace(manifest, source=path), path, None, tuple(beside))
    else:
        hub_name = hub_files.HubName.parse(manifest.source)
        path = hub_files.checkpoint(hub_name, download)
        source = Source(name, manifest, path, str(replace(hub_name, revision=path.parent.name)))
    if source.is_checkpoint and source.weights:
        raise ConvletError(f"weights are for Caffe and ncnn; {name} has its own. Leave them out.")
    return source


def built_in() -> dict[str, Path]:
    """The manifest of each built-in id."""
    root = Path(str(resources.files("convlet") / "models"))
    return {path.parent.name: path for path in sorted(root.glob(f"*/{FILE_NAME}"))}


def _manifest(model: str | os.PathLike[str]) -> tuple[str, Manifest]:
    if isinstance(model, str) and model.startswith(HUB_PREFIX):
        return hub_files.HubName.parse(model).repository.split("/")[1], Manifest(model)
    if not is_name(model):
        raise ConvletError(f"the model must be a name or a path, not {model!r:.60}")
    path = absolute(model)
    if os.path.isfile(path / FILE_NAME):
        path /= FILE_NAME
    elif isinstance(model, str) and model in built_in():
        path = built_in()[model]
    elif not os.path.exists(path):
        raise ConvletError(
            f"{os.fspath(model)!r} is not a file, a folder or a built-in model "
            f"({', '.join(built_in())}; the MobileNets are untested with their published weights). "
            "A model on the hub is named hf:owner/name."
        )
    if path.suffix == ".toml":
        return path.parent.name if path.name == FILE_NAME else path.stem, manifests.read(path)
    if path.name in (CONFIG, WEIGHTS, INDEX):
        path = path.parent
    name = path.name if path.is_dir() else path.stem.removesuffix(".param")
    return name, Manifest(path, bare=True)


def _model_file(path: Path) -> Path:
    if os.path.isdir(path):
        if found := checkpoint_files.weights_in(path):
            return found
        files = exported.model_files(path)
        # Any other may be a model folder that is being copied, whose manifest is yet to come.
        if len(files) == 1 and exported.describes_itself(files[0]):
            return files[0]
        if os.path.isfile(path / CONFIG):
            raise ConvletError(
                f"{path} has no {WEIGHTS}. Save the checkpoint as safetensors, "
                "or give a model file in it."
            )
        raise ConvletError(
            f"{path} has neither {FILE_NAME} nor {CONFIG}. Give the model's file, "
            "or make a model folder from it with `convlet add`."
        )
    if not os.path.isfile(path):
        raise ConvletError(f"the model file {path} does not exist or is not a regular file")
    return path


def absolute(path: str | os.PathLike[str]) -> Path:
    return Path(os.path.abspath(os.path.expanduser(path)))
