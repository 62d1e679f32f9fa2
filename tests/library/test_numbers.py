"""Times, sizes and limits are printed for people, and so never with an exponent."""

import pytest

from convlet.image import ImageTooLarge, probe
from convlet.system.text import plain_number
from convlet.tools.add import speedup
from convlet_service.errors import megabytes
from tests import tiny


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (0, "0"),
        (0.0000123456, "0.0000123"),
        (2.5, "2.5"),
        (-12.345, "-12.3"),
        (999.7, "1000"),
        (2043.2, "2043"),
        (3e9, "3000000000"),
    ],
)
def test_three_significant_digits(value, expected):
    assert plain_number(value, 3) == expected


@pytest.mark.parametrize(
    ("exact", "fast", "expected"),
    [(2.043, 0.9997, "1000 ms in int16 against 2043 ms"), (4.56e-5, 2e-8, "0.00002 ms in int16")],
)
def test_the_times_that_add_prints(add, colours, monkeypatch, exact, fast, expected):
    monkeypatch.setattr(speedup, "measure", lambda _: speedup.Speedup("int16", exact, fast))
    assert expected in add(colours)[0]


def test_the_settings_that_add_prints(add, colours):
    assert "mean 0.00001 --mean" in add(colours, "--mean", "0.00001")[0]


def test_the_limits_in_errors():
    assert [megabytes(size) for size in (100, 16 << 30)] == ["0.00009537 MiB", "16384 MiB"]
    with pytest.raises(ImageTooLarge, match=r"limit of 0\.00005 megapixels"):
        probe(tiny.picture(), max_pixels=50)
