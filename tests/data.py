"""Where the test data is, and how outputs are compared."""

import os
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parent.parent
DATA = Path(os.environ.get("CONVLET_TEST_DATA", ROOT.parent / "shared")).resolve()
ZEBRA = ROOT / "zebra.jpg"


def assert_close(actual, expected, tolerance=1e-4):
    """The largest difference is within `tolerance` of the largest expected value."""
    assert actual.shape == expected.shape
    actual, expected = np.asarray(actual, np.float64), np.asarray(expected, np.float64)
    assert np.abs(actual - expected).max() <= tolerance * np.abs(expected).max()


def assert_each_close(actual, expected, tolerance=1e-4, floor=1e-6):
    """Each element is within `tolerance` of its own expected value, give or take `floor`.

    For outputs of a wide range, whose largest would hide every other from `assert_close`.
    NaN and infinities must be in the same places.
    """
    assert actual.shape == expected.shape
    assert expected.size
    actual, expected = np.asarray(actual, np.float64), np.asarray(expected, np.float64)
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=floor)
