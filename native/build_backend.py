"""scikit-build-core, after a check that must come before pip tries to compile any dependency."""

import sys

# A Raspberry Pi's 32-bit OS runs a 64-bit kernel, so only Python itself can tell.
if sys.maxsize < 1 << 32:
    sys.exit("Convlet needs a 64-bit system. On a Raspberry Pi, install the 64-bit OS.")

from scikit_build_core.build import *  # noqa: F403
