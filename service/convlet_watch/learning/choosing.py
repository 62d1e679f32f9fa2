"""Which sightings are worth a person's time.

Distances are one minus the cosine between embeddings. Bases spread their embeddings differently,
so the limits are shares of a gap: the usual distance from a labelled photo to another state.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from convlet_watch.sensors.looking import Sighting
from convlet_watch.server.client import Embedding

UNKNOWN = "unknown"  # the label that `teach --unknown` adds

# As shares of the gap. They were chosen on one car park, with three bases.
_LIKE_ASKED = 0.5  # the answer for one photo will do for another that is this near
_LIKE_LABELLED = 0.3  # less, since a model that errs beside a labelled photo needs more of them
_UNFAMILIAR = 0.8  # a photo this far from all of those is unlike them
_USUAL_GAP = 0.25  # for a model without photos of two states


@dataclass(frozen=True)
class Labelled:
    embeddings: Sequence[Embedding]
    gap: float

    @classmethod
    def of(cls, states: Sequence[Sequence[Embedding]]) -> Self:
        embeddings = [embedding for state in states for embedding in state]
        if sum(map(bool, states)) < 2:
            return cls(embeddings, _USUAL_GAP)
        owners = np.repeat(np.arange(len(states)), [len(state) for state in states])
        matrix = np.array(embeddings)
        cosines = np.where(owners[:, None] == owners, -1, matrix @ matrix.T)
        return cls(embeddings, float(np.median(1 - cosines.max(axis=1))))


def reason_to_ask(sighting: Sighting, labelled: Labelled, asked: Sequence[Embedding]) -> str | None:
    """`asked` are the photos that wait, or that were skipped or removed."""
    embedding = sighting.answer.embedding
    assert embedding is not None
    to_labelled = _distance(embedding, labelled.embeddings) / max(labelled.gap, 1e-4)
    to_asked = _distance(embedding, asked) / max(labelled.gap, 1e-4)
    if to_labelled < _LIKE_LABELLED or to_asked < _LIKE_ASKED:
        return None
    if sighting.answer.label == UNKNOWN:
        return "unknown"
    if sighting.doubtful:
        return "doubtful"
    if sighting.against_state:
        return "change"
    if labelled.embeddings and min(to_labelled, to_asked) > _UNFAMILIAR:
        return "unfamiliar"
    return None


def _distance(embedding: Embedding, others: Sequence[Embedding]) -> float:
    """To the nearest."""
    return 1 - float((np.array(others) @ embedding).max()) if others else np.inf
