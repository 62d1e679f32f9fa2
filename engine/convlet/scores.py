"""From a model's output to its best classes, or to an embedding."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from convlet.errors import ConvletError
from convlet.graph.tensor import Array


@dataclass(frozen=True)
class Prediction:
    """A class by its position in the model's output and by its name, and its probability."""

    index: int
    label: str
    score: float


def probabilities(output: Array, activation: str, classes: int) -> Array:
    """One score for each class. A single output p for two classes gives 1 - p and p."""
    scores = np.asarray(output, np.float64).reshape(-1)
    with np.errstate(invalid="ignore"):
        if activation == "softmax":
            scores = np.exp(scores - scores.max())
            scores /= scores.sum()
        elif activation == "sigmoid":
            scores = np.exp(-np.logaddexp(0, -scores))
    if not np.isfinite(scores).all():
        raise ConvletError("the model's output is not a number. Check its weights, mean and std.")
    scores = np.clip(scores, 0, 1)
    return np.array([1 - scores[0], scores[0]]) if (scores.size, classes) == (1, 2) else scores


def embedding(features: Array, normalize: bool = True) -> Array:
    """A model's features, of length 1 with `normalize` unless they are all zeros."""
    vector = np.asarray(features, np.float32)
    if not np.isfinite(vector).all():
        raise ConvletError("the model's features are not numbers. Check its weights, mean and std.")
    length = np.linalg.norm(vector.astype(np.float64)) if normalize else 0
    return (vector / length).astype(np.float32) if length else vector


def best(scores: Array, labels: Sequence[str], top_k: int, threshold: float) -> list[Prediction]:
    """Highest first, with ties to the lower index. Zero scores are left out."""
    k = min(top_k, scores.size)
    floor = max(np.partition(scores, -k)[-k], threshold)  # avoids sorting every class
    kept = np.flatnonzero((scores >= floor) & (scores > 0))
    order = kept[np.argsort(-scores[kept], kind="stable")[:k]]
    return [Prediction(i, labels[i], float(scores[i])) for i in order.tolist()]
