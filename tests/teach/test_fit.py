"""The regression, against scikit-learn's."""

import tracemalloc

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from threadpoolctl import threadpool_limits

from convlet.tools.teach import fit as fitting


def assign_folds(targets):
    return fitting.assign_folds(targets, np.arange(len(targets)))


def fit(features, targets):
    return fitting.fit(features, targets, assign_folds(targets))


def clusters(counts, width=20, apart=0.5):
    rng = np.random.default_rng(0)
    targets = np.repeat(np.arange(len(counts)), counts)
    centres = apart * rng.normal(size=(len(counts), width))
    return (3 + centres[targets] + rng.normal(size=(len(targets), width))).astype("f4"), targets


def peer(features, targets, strength, spread):
    model = LogisticRegression(C=1 / strength, class_weight="balanced", tol=1e-8, max_iter=5000)
    with threadpool_limits(1):
        return model.fit(features.astype(float) / spread, targets)


def scores(layer, features):
    logits = features @ layer.weights.T + layer.bias
    odds = np.exp(logits - logits.max(axis=1, keepdims=True))
    return odds / odds.sum(axis=1, keepdims=True)


@pytest.mark.parametrize("counts", [(30, 30, 30), (700, 40, 6, 12), (3,) * 12])
def test_the_layer_and_the_held_out_scores_are_scikit_learns(counts):
    features, targets = clusters(counts)
    layer, spread = fit(features, targets), np.sqrt(features.var(axis=0).sum())
    expected = peer(features, targets, layer.strength, spread).predict_proba(features / spread)
    assert np.abs(scores(layer, features) - expected).max() < 0.02
    held = assign_folds(targets) == 0
    without = peer(features[~held], targets[~held], layer.strength, spread)
    assert np.abs(layer.scores[held] - without.predict_proba(features[held] / spread)).max() < 0.02


def test_noise_gets_a_strong_penalty_and_chance_accuracy():
    features, targets = clusters((50,) * 4, width=400, apart=0)
    noise, clear = fit(features, targets), fit(*clusters((50,) * 4, width=400))
    assert noise.strength >= 1 > 0.01 >= clear.strength
    assert np.mean(noise.scores.argmax(axis=1) == targets) < 0.35


@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_the_scale_of_the_features_does_not_matter(unit):
    features, targets = clusters((20, 20, 20))
    scaled = scores(fit(features * unit, targets), features * unit)
    assert np.abs(scaled - scores(fit(features, targets), features)).max() < 0.02


def test_features_that_never_vary_give_even_scores():
    features, targets = np.full((9, 5), 0.1, np.float32), np.repeat([0, 1], [7, 2])
    assert np.allclose(scores(fit(features, targets), features), 0.5, atol=0.01)


def test_folds_are_consecutive_photos_and_never_a_whole_class():
    folds = assign_folds(np.repeat([0, 1, 2, 3], [10, 1, 2, 5])).tolist()
    assert folds == [0, 0, 1, 1, 2, 2, 3, 3, 4, 4, -1, 0, 2, 0, 1, 2, 3, 4]


def test_a_group_stays_in_one_fold():
    groups = np.array([0, 1, 0, 3, 1, 0, 6, 6, 8, 8])
    folds = fitting.assign_folds(np.repeat([0, 1], [6, 4]), groups).tolist()
    assert folds == [0, 1, 0, 2, 1, 0, 0, 0, 1, 1]


def test_the_features_are_not_copied():
    features, targets = clusters((1500, 1500), width=256, apart=0.1)
    tracemalloc.start()
    fit(features, targets)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < features.nbytes / 2
