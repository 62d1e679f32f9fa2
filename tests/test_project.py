"""How the project is built, pinned and tested."""

import os
import subprocess
import sys
import tomllib

import numpy as np
import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from tests.data import ROOT, assert_each_close

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
DEPENDENCIES = [Requirement(line) for line in PROJECT["dependencies"]]


def pins(file):
    """The version of each package, for this Python."""
    lines = [line for line in (ROOT / file).read_text().splitlines() if not line.startswith("#")]
    return {
        pin.name: Version(next(iter(pin.specifier)).version)
        for pin in map(Requirement, lines)
        if not pin.marker or pin.marker.evaluate()
    }


def test_constraints_pin_all_that_ci_installs_and_no_exporter():
    pinned, extras = pins("constraints.txt"), PROJECT["optional-dependencies"]
    others = [Requirement(line) for name in extras.keys() - {"export"} for line in extras[name]]
    for wanted in DEPENDENCIES + others:
        assert pinned[canonicalize_name(wanted.name)] in wanted.specifier, "run: make constraints"
    assert not pinned.keys() & {Requirement(line).name for line in extras["export"]}


def test_ci_installs_each_lower_bound():
    pinned = pins(".ci/lowest-versions")
    for wanted in DEPENDENCIES:
        [bound] = (limit.version for limit in wanted.specifier if limit.operator == ">=")
        assert pinned[canonicalize_name(wanted.name)] == Version(bound), "run: make constraints"


def test_32_bit_python_is_told_so_before_anything_is_built():
    program = "import sys; sys.maxsize = 2**31 - 1; import build_backend"
    command = [sys.executable, "-B", "-c", program]
    done = subprocess.run(command, cwd=ROOT / "native", capture_output=True, text=True)
    assert done.returncode == 1
    assert done.stderr.startswith("Convlet needs a 64-bit system.")


def test_in_ci_only_the_lack_of_test_data_excuses_a_test(tmp_path):
    (tmp_path / "test_some.py").write_text(
        "import pytest\ndef test_data(data): pass\ndef test_program(): pytest.skip('no k6')\n"
    )
    (tmp_path / "test_whole.py").write_text("import pytest\npytest.importorskip('absent')\n")
    options = ["-p", "tests.conftest", "--continue-on-collection-errors", f"--rootdir={tmp_path}"]
    options += ["--disable-plugin-autoload"]  # importing them would be most of this test's time
    variables = {"CONVLET_TEST_NO_SKIP": "1", "CONVLET_TEST_DATA": str(tmp_path / "absent")}
    command = [sys.executable, "-m", "pytest", *options, tmp_path]
    done = subprocess.run(command, cwd=ROOT, env=os.environ | variables, capture_output=True)
    assert b"1 failed, 1 skipped, 1 error" in done.stdout


def test_large_outputs_do_not_hide_small_ones():
    expected = np.exp(np.linspace(-10, 80, 999))
    assert_each_close(expected.astype(np.float32), expected)
    with pytest.raises(AssertionError):
        assert_each_close(np.where(expected < expected[-200], 0, expected), expected)
