"""Where the test data is, and how outputs are compared."""

import os
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parent.parent
DATA = Path(os.environ.get("CONVLET_TEST_DATA", ROOT.parent / "shared")).resolve()


def assert_close(actual, expected, tolerance=1e-4):
    """The largest difference is within `tolerance` of the largest expected value."""
    assert actual.shape == expected.shape
    actual, expected = np.asarray(actual, np.float64), np.asarray(expected, np.float64)
    assert np.abs(actual - expected).max() <= tolerance * np.abs(expected).max()
