"""A model's labels and preprocessing, from the configuration that timm or transformers saved."""

import math
from dataclasses import replace
from pathlib import Path

from convlet.formats.checkpoint_files import CONFIG, PREPROCESSOR
from convlet.formats.hub import config as configs
from convlet.formats.hub import transforms
from convlet.graph import Metadata
from convlet.graph.operators import Pair


def read_metadata(folder: Path, size: Pair | None = None) -> Metadata:
    """From config.json and preprocessor_config.json, of which either may be missing.

    It serves a checkpoint, and an export that has those files beside it, as Optimum's has. The
    result's `size` is the one that the files give, if any. Another `size` keeps the share of the
    photo that is cropped. Preprocessing that Convlet cannot do is named, never replaced.
    """
    config, processor = (
        configs.read_json(path) if path.is_file() else None
        for path in (folder / CONFIG, folder / PREPROCESSOR)
    )
    return describe(folder, config, processor, size)


def describe(
    folder: Path, config: configs.Config | None, processor: configs.Config | None, size: Pair | None
) -> Metadata:
    """From the content of those two files."""
    try:
        metadata = Metadata(configs.labels(config or {}), origin=CONFIG if config else None)
        metadata = replace(metadata, output=configs.output(config or {}))
        if config and configs.is_timm(config):
            return _with_transform(metadata, transforms.of_timm(config), size)
        if processor is None:
            return metadata
        transform = transforms.of_transformers(processor, (config or {}).get("model_type"))
        origin = f"{CONFIG} and {PREPROCESSOR}" if config else PREPROCESSOR
        return _with_transform(replace(metadata, origin=origin), transform, size)
    except configs.BAD_VALUE_ERRORS as error:
        raise configs.invalid_config(folder, error) from error


def _with_transform(
    metadata: Metadata, transform: transforms.Transform, size: Pair | None
) -> Metadata:
    size = size or transform.size
    if (
        not all(0 < std < math.inf for std in transform.std or ())
        or not 0 < transform.crop_fraction < 16
    ):
        raise ValueError(f"std {transform.std}, crop {transform.crop_fraction}")
    metadata = replace(
        metadata,
        size=size,
        interpolation=transform.interpolation,
        channels="bgr" if transform.bgr else None,
        mean=transform.mean,
        std=transform.std,
    )
    if transform.unfollowed or not size:
        return replace(metadata, unfollowed=transform.unfollowed)
    rows, columns = (math.floor(side / transform.crop_fraction + 1e-6) for side in size)
    if (
        transform.fit == "crop" and transform.crop_fraction > 1
    ):  # the libraries then add a black border
        cropped = replace(metadata, resize=max(rows, columns))
        return cropped.revised(resize=None, unfollowed=f"crop_pct = {transform.crop_fraction}")
    if transform.fit == "crop":
        return replace(metadata, resize=max(rows, columns))
    return replace(
        metadata,
        resize=transform.fit,
        squash=(rows, columns) if transform.crop_fraction < 1 else None,
    )
