"""Chooses which observations a person is asked to label.

Distances are one minus the cosine between embeddings. Bases spread their embeddings differently, so
the limits are shares of a gap: the median distance from a labelled photo to the nearest photo of
another state.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from convlet_watch.sensors.updating import Observation
from convlet_watch.server.client import Embedding

UNKNOWN = "unknown"  # the label that `teach --unknown` adds

# As shares of the gap. They were chosen on one car park, with three bases.
_NEAR_ASKED = 0.5  # a photo this near to one that was already asked about is dropped
_NEAR_LABELLED = 0.3  # lower, since a model that errs near a labelled photo needs more like it
_UNFAMILIAR = 0.8  # a photo this far from every labelled or asked one is asked about
_DEFAULT_GAP = 0.25  # for a model without photos of two states


@dataclass(frozen=True)
class LabelledEmbeddings:
    embeddings: Sequence[Embedding]
    gap: float

    @classmethod
    def of(cls, states: Sequence[Sequence[Embedding]]) -> Self:
        embeddings = [embedding for state in states for embedding in state]
        if sum(map(bool, states)) < 2:
            return cls(embeddings, _DEFAULT_GAP)
        owners = np.repeat(np.arange(len(states)), [len(state) for state in states])
        matrix = np.array(embeddings)
        cosines = np.where(owners[:, None] == owners, -1, matrix @ matrix.T)
        return cls(embeddings, float(np.median(1 - cosines.max(axis=1))))


def reason_to_ask(
    observation: Observation, labelled: LabelledEmbeddings, asked: Sequence[Embedding]
) -> str | None:
    """Why this photo belongs in the inbox, or None if it does not.

    `asked` has the embeddings of the photos that are in the inbox, or were skipped or removed.
    """
    embedding = observation.answer.embedding
    assert embedding is not None
    to_labelled = _distance(embedding, labelled.embeddings) / max(labelled.gap, 1e-4)
    to_asked = _distance(embedding, asked) / max(labelled.gap, 1e-4)
    if to_labelled < _NEAR_LABELLED or to_asked < _NEAR_ASKED:
        return None
    if observation.answer.label == UNKNOWN:
        return "unknown"
    if observation.doubtful:
        return "doubtful"
    if observation.contradicts_state:
        return "change"
    if labelled.embeddings and min(to_labelled, to_asked) > _UNFAMILIAR:
        return "unfamiliar"
    return None


def _distance(embedding: Embedding, others: Sequence[Embedding]) -> float:
    """The cosine distance to the nearest of `others`."""
    return 1 - float((np.array(others) @ embedding).max()) if others else np.inf
