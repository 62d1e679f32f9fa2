"""The kernel tests need no data, and also run under qemu and the sanitisers."""

import os

import pytest

from convlet.backends.cpu import target as targets
from convlet.system import native

_ISAS = [native.isa()] if os.environ.get("CONVLET_ISA") else native.available_isas()


@pytest.fixture(scope="module", params=_ISAS)
def target(request):
    """Each instruction set of this CPU in turn, or only the one that CONVLET_ISA names."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CONVLET_ISA", request.param)
        yield targets.current()
