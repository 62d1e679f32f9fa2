"""Decides whether a photo is close enough to the taught classes, or is "unknown".

Softmax scores cannot decide this, since they only tell which class fits best.
"""

from dataclasses import dataclass

import numpy as np

from convlet.graph import Array
from convlet.tools.teach.similarity import blocks, nearest, normalised

# A counter-example wins where the nearest prototype is this many times as far, in cosine distance.
COUNTER_EXAMPLE_RATIO = 1.5


@dataclass(frozen=True)
class Boundary:
    """Features are compared as directions from `centre`.

    A photo is "unknown" if its cosine similarity to every prototype is below `cutoff`, or if a
    counter-example is clearly nearer than any prototype.
    """

    centre: Array
    prototypes: Array  # rows of length one
    counter_examples: Array  # rows of length one; there may be none
    cutoff: float
    slope: float  # logits for each unit of cosine similarity

    def directions(self, features: Array) -> Array:
        """The features as unit vectors from `centre`."""
        return normalised(features - self.centre)

    def similarities(self, features: Array) -> Array:
        """Each row's cosine similarity to its nearest prototype."""
        return self._nearest(features, self.prototypes)

    def cutoffs(self, features: Array) -> Array:
        """The similarity that each row needs. A nearby counter-example raises it."""
        if not len(self.counter_examples):
            return np.full(len(features), self.cutoff)
        distances = 1 - self._nearest(features, self.counter_examples)
        return np.asarray(np.maximum(1 - COUNTER_EXAMPLE_RATIO * distances, self.cutoff))

    def rejects(self, features: Array) -> Array:
        return self.similarities(features) < self.cutoffs(features)

    def _nearest(self, features: Array, others: Array) -> Array:
        parts = [nearest(features[at] - self.centre, others) for at in blocks(len(features))]
        return np.concatenate(parts) if parts else np.zeros(0)


@dataclass(frozen=True)
class FittedBoundary:
    """A boundary, and the cross-validated similarities that go with it."""

    boundary: Boundary
    held_out: Array  # each photo's similarity while it was held out; NaN if it never was
    # Each photo's similarity while its whole class was held out. None for one scene or one class.
    class_held_out: Array | None = None
