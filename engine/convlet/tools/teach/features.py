"""The features of a photo: from the cache, or else from one run of the base model."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import xxhash

from convlet.errors import ConvletError
from convlet.graph import Array
from convlet.loading.prepare import prepare_source
from convlet.loading.source import Source
from convlet.runner import Runner
from convlet.system import cache

REVISION = 1  # raise it when the same photo and model come to give other features


@dataclass(frozen=True)
class Extracted:
    content: str  # a hash of the photo's bytes
    values: Array
    cached: bool


class Extractor:
    """Any number of threads may call it at once.

    Each photo has a cache file of its own, so a run that is stopped loses nothing.
    """

    def __init__(self, base: Source) -> None:
        prepared = prepare_source(base)
        self.preprocess = prepared.recipe.require_preprocess()
        self._runner = Runner(prepared)
        self.width = prepared.extras.feature_count
        self._folder = cache.features_folder(cache.digest(REVISION, prepared.version, self.width))
        cache.mark_used(self._folder)

    def __call__(self, photo: Path) -> Extracted:
        content = cache.content_hash(photo)
        with suppress(OSError):
            stored = (self._folder / content).read_bytes()
            if stored[:8] == xxhash.xxh3_64_digest(stored[8:]):
                return Extracted(content, np.frombuffer(stored, np.float32, offset=8), True)
        data = photo.read_bytes()
        content = xxhash.xxh3_128_hexdigest(data)  # again: a camera may still be writing it
        values = self._runner.features(self._runner.run(self._runner.tensor(data), keep="features"))
        if not np.isfinite(values).all():
            raise ConvletError(
                f"the base model's features for {photo} are not numbers. "
                "Check its weights, mean and std."
            )
        with suppress(OSError), cache.writing(self._folder / content) as file:
            file.write(xxhash.xxh3_64_digest(values.tobytes()) + values.tobytes())
        return Extracted(content, values, False)
