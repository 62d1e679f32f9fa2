"""The features of a picture: from the cache, or else from one run of the base model."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import xxhash
from PIL import Image

from convlet.errors import ConvletError
from convlet.graph import Array
from convlet.image import Box, decode, to_tensor
from convlet.loading.prepare import prepare_source
from convlet.loading.source import Source
from convlet.runner import Runner
from convlet.system import cache
from convlet.tools.photos import Region
from convlet.tools.teach.framing import cut_out, for_region
from convlet.tools.teach.synthetic import AUGMENTATIONS

REVISION = 1  # part of the cache key: raise it when a code change alters the features


@dataclass(frozen=True)
class Extracted:
    content: str  # a hash of the photo's bytes, and its own crop if it has one
    values: Array
    cached: bool


class Extractor:
    """Computes and caches features. Any number of threads may call it at once.

    Each photo has a cache file of its own, so a run that is stopped loses nothing. The key covers
    the photo's content and the base's content, precision and preprocessing.
    """

    def __init__(self, base: Source) -> None:
        prepared = prepare_source(base)
        self.preprocess = prepared.recipe.require_preprocess()
        self._runner = Runner(prepared)
        self.width = prepared.extras.feature_count
        self._folder = cache.features_folder(cache.digest(REVISION, prepared.version, self.width))
        cache.mark_used(self._folder)

    def photo(self, region: Region) -> Extracted:
        suffix = f"-{region.crop}" if region.crop else ""
        content = cache.content_hash(region.path) + suffix
        if (values := self._from_cache(content)) is not None:
            return Extracted(content, values, True)
        data = region.path.read_bytes()
        content = xxhash.xxh3_128_hexdigest(data) + suffix  # the file may have changed meanwhile
        values = self._run(self._runner.tensor(data, region.crop), region)
        return Extracted(content, self._store(content, values), False)

    def copies(self, region: Region, content: str) -> Array:
        """A row for each of `AUGMENTATIONS`. The same photo always gets the same copies."""
        if (values := self._from_cache(key := f"{content}-copies")) is None:
            preprocess = for_region(self.preprocess, region)
            photo = Image.fromarray(cut_out(region.path, preprocess))
            random = np.random.default_rng(xxhash.xxh3_64_intdigest(content.encode()))
            crop = Box(0, 0, *photo.size) if preprocess.crops else None
            inputs = (self._runner.tensor(change(photo, random), crop) for change in AUGMENTATIONS)
            values = self._store(key, np.array([self._run(x, region) for x in inputs]))
        return values.reshape(-1, self.width)

    def generated(self, make: Callable[[int], Array], count: int) -> Array:
        """The features of the pictures that `make` draws for the seeds 0 to `count` - 1."""
        if (values := self._from_cache(key := f"{make.__name__}-{count}")) is None:
            whole = replace(self.preprocess, resize="stretch", crops=(), crop_frame=None)
            info = self._runner.prepared.input
            inputs = (to_tensor(decode(make(seed), whole), whole, info) for seed in range(count))
            values = self._store(key, np.array([self._run(x, "a test picture") for x in inputs]))
        return values.reshape(-1, self.width)

    def _run(self, x: Array, name: Region | str) -> Array:
        values = self._runner.features(self._runner.run(x, keep="features"))
        if not np.isfinite(values).all():
            raise ConvletError(
                f"the base model's features for {name} are not numbers. "
                "Check its weights, mean and std."
            )
        return values

    def _from_cache(self, key: str) -> Array | None:
        with suppress(OSError):
            stored = (self._folder / key).read_bytes()
            if stored[:8] == xxhash.xxh3_64_digest(stored[8:]):
                return np.frombuffer(stored, np.float32, offset=8)
        return None

    def _store(self, key: str, values: Array) -> Array:
        with suppress(OSError), cache.writing(self._folder / key) as file:
            file.write(xxhash.xxh3_64_digest(values.tobytes()) + values.tobytes())
        return values
