"""Where the classes end: how near a photo must be to what was taught, or else be "unknown".

Softmax scores cannot say this, since they only tell which class fits best.
"""

from dataclasses import dataclass

import numpy as np

from convlet.graph import Array
from convlet.tools.teach.similarity import blocks, nearest, unit

# A counter-example wins where the nearest prototype is this many times as far, in cosine distance.
LEAD = 1.5


@dataclass(frozen=True)
class Boundary:
    """Features are compared as directions from `centre`.

    A photo is "unknown" if its cosine similarity to every prototype is below `cutoff`, or if a
    counter-example is clearly nearer than any prototype.
    """

    centre: Array
    prototypes: Array  # rows of length one
    counter_examples: Array  # the same; there may be none
    cutoff: float
    slope: float  # logits for each unit of cosine similarity

    def view(self, features: Array) -> Array:
        return unit(features - self.centre)

    def similarities(self, features: Array) -> Array:
        """Each row's, to its nearest prototype."""
        return self._nearest(features, self.prototypes)

    def cutoffs(self, features: Array) -> Array:
        """The similarity that each row needs."""
        if not len(self.counter_examples):
            return np.full(len(features), self.cutoff)
        distances = 1 - self._nearest(features, self.counter_examples)
        return np.asarray(np.maximum(1 - LEAD * distances, self.cutoff))

    def refuses(self, features: Array) -> Array:
        return self.similarities(features) < self.cutoffs(features)

    def _nearest(self, features: Array, directions: Array) -> Array:
        parts = [nearest(features[at] - self.centre, directions) for at in blocks(len(features))]
        return np.concatenate(parts) if parts else np.zeros(0)


@dataclass(frozen=True)
class Drawn:
    """A boundary, and the evidence for it."""

    boundary: Boundary
    held_out: Array  # each photo's similarity while it was held out; NaN if it never was
    class_held_out: Array | None = None  # the same while its whole class was, for different things
