import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from convlet import ConvletError, scores


@given(
    st.lists(st.sampled_from([0, 0.125, 0.25, 0.5]), min_size=1, max_size=40),
    st.integers(1, 50),
    st.sampled_from([0, 0.25, 1]),
)
def test_best_is_a_stable_sort_without_zeros(values, top_k, threshold):
    order = sorted(range(len(values)), key=lambda i: -values[i])
    expected = [(i, str(i), values[i]) for i in order if 0 < values[i] >= threshold][:top_k]
    found = scores.best(np.array(values, float), list(map(str, range(40))), top_k, threshold)
    assert [(p.index, p.label, p.score) for p in found] == expected


@pytest.mark.parametrize(
    ("output", "activation", "classes", "expected"),
    [
        ([1000, 1000 + math.log(3), -math.inf], "softmax", 3, [0.25, 0.75, 0]),
        ([-1000, 0, 1000], "sigmoid", 3, [0, 0.5, 1]),
        ([math.log(3)], "sigmoid", 2, [0.25, 0.75]),
        ([0.2], "none", 2, [0.8, 0.2]),
        ([0.2], "none", 1, [0.2]),
    ],
)
def test_probabilities(output, activation, classes, expected):
    assert scores.probabilities(np.array([output]), activation, classes) == pytest.approx(expected)


def test_an_output_that_is_not_a_number_is_refused():
    with pytest.raises(ConvletError, match="not a number"):
        scores.probabilities(np.array([0, math.nan]), "softmax", 2)
