"""From whatever names a model to its files, its manifest and its Graph.

`convlet.loading.folder` goes the other way, and writes a model folder.
"""

import os
from dataclasses import dataclass, replace
from importlib import resources
from pathlib import Path
from typing import Any

from convlet import formats
from convlet.errors import ConvletError
from convlet.formats.identify import identify
from convlet.graph import Graph
from convlet.loading import download as hub_files
from convlet.loading import manifest as manifests
from convlet.loading.manifest import DEVICES, FILE_NAME, HUB_PREFIX, LABEL_KEYWORDS, Manifest
from convlet.loading.settings import Facts, Settings, resolve
from convlet.system import cache


@dataclass(frozen=True)
class Source:
    """A model whose files are on this machine."""

    id: str
    manifest: Manifest
    path: Path  # the graph's file, or a checkpoint's safetensors
    pinned: str | None = None  # its hub name with the commit, if it came from the hub

    @property
    def is_checkpoint(self) -> bool:
        return self.path.suffix == ".safetensors"

    @property
    def size(self) -> tuple[int, int] | None:
        size = self.manifest.preprocess.get("size")
        return (size[0], size[1]) if size else None

    @property
    def device(self) -> str:
        return self.manifest.device or "cpu"

    def files(self) -> list[Path]:
        """Every file that the Graph is made from, starting with `path`."""
        if self.is_checkpoint:
            optional = self.path.with_name(hub_files.PREPROCESSOR)
            return [
                self.path,
                self.path.with_name(hub_files.CONFIG),
                *filter(Path.exists, [optional]),
            ]
        if self.manifest.weights or identify(self.path) != "ONNX":
            return [self.path, *formats.companions(self.path, self.manifest.weights)]
        # Finding external data takes the parser, so the answer is kept.
        key = cache.digest("companions", self.path, cache.content_hash(self.path))
        others = cache.recall(key)
        if others is None or not all(map(os.path.isfile, others)):
            others = [str(path) for path in formats.companions(self.path)]
            cache.remember(key, others)
        return [self.path, *map(Path, others)]

    def content_hash(self) -> str:
        try:
            return cache.digest([cache.content_hash(path) for path in self.files()])
        except OSError as error:
            raise ConvletError(f"cannot read {error.filename}: {error.strerror}") from None

    def graph(self) -> Graph:
        """A new Graph, as the importer gives it."""
        if self.is_checkpoint:
            from convlet.formats import hub

            return hub.read(self.path, self.path.with_name(hub_files.CONFIG), self.size)
        return formats.read(self.path, self.manifest.weights, self.size)


def read(model: str | os.PathLike[str], **options: Any) -> tuple[Graph, Settings]:
    """The unoptimised Graph of any model, and how it classifies. The options are `locate`'s."""
    source = locate(model, **options)
    graph = source.graph()
    download = options.get("download", True)
    return graph, resolve(source.id, source.manifest, Facts.of(graph), download)


def locate(
    model: str | os.PathLike[str],
    *,
    preset: str | None = None,
    labels: str | os.PathLike[str] | None = None,
    weights: str | os.PathLike[str] | None = None,
    size: tuple[int, int] | None = None,
    device: str | None = None,
    download: bool = True,
) -> Source:
    """Finds a built-in id, a model folder, a model file, a hub name or a checkpoint's folder.

    The options win over the manifest. A preset replaces all of its preprocessing but the size.
    """
    if device not in (None, *DEVICES):
        raise ConvletError(f"there is no device {device!r}. The devices are: {', '.join(DEVICES)}")
    name, manifest = _manifest(model)
    given = {key: v for key, v in (("preset", preset), ("size", size)) if v is not None}
    manifests.check_preprocess(given)
    kept = {k: v for k, v in manifest.preprocess.items() if not preset or k == "size"}
    manifest = replace(manifest, preprocess=kept | given, device=device or manifest.device)
    if labels is not None:
        keyword = isinstance(labels, str) and labels in LABEL_KEYWORDS
        manifest = replace(manifest, labels=str(labels) if keyword else _path("labels", labels))
    if weights is not None:
        manifest = replace(manifest, weights=_path("weights", weights))
    if isinstance(manifest.source, Path):
        source = Source(name, manifest, _model_file(manifest.source))
    else:
        hub_name = hub_files.HubName.parse(manifest.source)
        path = hub_files.checkpoint(hub_name, download)
        source = Source(name, manifest, path, str(replace(hub_name, revision=path.parent.name)))
    if source.is_checkpoint and manifest.weights:
        raise ConvletError(f"weights are for Caffe and ncnn; {name} has its own. Leave them out.")
    return source


def built_in() -> dict[str, Path]:
    """The manifest of each built-in id."""
    root = Path(str(resources.files("convlet") / "models"))
    return {path.parent.name: path for path in sorted(root.glob(f"*/{FILE_NAME}"))}


def _manifest(model: str | os.PathLike[str]) -> tuple[str, Manifest]:
    if isinstance(model, str) and model.startswith(HUB_PREFIX):
        return hub_files.HubName.parse(model).repository.split("/")[1], Manifest(model)
    path = _path("the model", model)
    if os.path.isfile(path / FILE_NAME):
        path /= FILE_NAME
    elif isinstance(model, str) and model in built_in():
        path = built_in()[model]
    elif not os.path.exists(path):
        raise ConvletError(
            f"{os.fspath(model)!r} is not a file, a folder or a built-in model "
            f"({', '.join(built_in())}). A model on the hub is named hf:owner/name."
        )
    if path.suffix == ".toml":
        return path.parent.name if path.name == FILE_NAME else path.stem, manifests.read(path)
    if path.name in (hub_files.CONFIG, hub_files.WEIGHTS):
        path = path.parent
    return path.name if path.is_dir() else path.stem.removesuffix(".param"), Manifest(path)


def _model_file(path: Path) -> Path:
    if os.path.isdir(path):
        found = sorted(path.glob(hub_files.WEIGHTS)) or sorted(path.glob("*.safetensors"))
        if len(found) == 1:
            return found[0]
        if os.path.isfile(path / hub_files.CONFIG):
            raise ConvletError(
                f"{path} has no {hub_files.WEIGHTS}. Save the checkpoint as one safetensors file, "
                "or give a model file in it."
            )
        raise ConvletError(
            f"{path} has neither {FILE_NAME} nor {hub_files.CONFIG}. Give the model's file, "
            "or make a model folder from it with `convlet add`."
        )
    if not os.path.isfile(path):
        raise ConvletError(f"the model file {path} does not exist or is not a regular file")
    return path


def _path(what: str, value: object) -> Path:
    if not isinstance(value, str | os.PathLike) or not os.fspath(value) or "\0" in str(value):
        raise ConvletError(f"{what} must be a name or a path, not {value!r:.60}")
    return Path(os.path.abspath(os.path.expanduser(value)))
