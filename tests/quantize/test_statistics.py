"""The encoding that calibration chooses."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from convlet import ConvletError
from convlet.graph import Quant
from convlet.tools.quantize.statistics import Statistics


def encoding(*batches):
    statistics = Statistics()
    for x in batches:
        statistics.add(x)
    return statistics.encoding()


def error(quant, x):
    return np.mean((quant.decode(quant.encode(x)) - x.astype(float)) ** 2)


@given(st.floats(-2, 2), st.floats(1e-6, 1e6))
def test_evenly_spread_values_are_covered(centre, size):
    x = np.float32(np.linspace(centre - 1, centre + 1, 5000) * size)
    quant = encoding(x[:2500], x[2500:])
    assert 0 <= quant.zero <= 255
    assert np.abs(quant.decode(quant.encode(x)) - x).max() <= 2 * quant.scale
    assert quant.scale <= 1.001 * (max(x.max(), 0) - min(x.min(), 0)) / 255


def test_rare_extremes_are_clipped_when_that_lessens_the_error():
    x = np.random.default_rng(0).exponential(size=4_000_000).astype(np.float32)
    x[0] = 40
    assert error(encoding(x), x) < 0.5 * error(Quant(40 / 255, 0), x)


def test_a_tensor_of_zeros():
    assert error(encoding(np.zeros(9)), np.zeros(9)) == 0


def test_infinity_is_refused():
    with pytest.raises(ConvletError, match="infinity"):
        encoding(np.array([1, np.inf]))
