"""Two published transformers. `against_published.py` checks the figures that are recorded here."""

from contextlib import suppress

import numpy as np
import psutil
import pytest

import convlet
from convlet.loading.options import LoadOptions
from convlet.loading.prepare import prepare
from convlet.loading.source import locate
from tests.data import ZEBRA, assert_close
from tests.service.clients import label
from tests.service.harness import Server, wait_for

VIT = "google/vit-base-patch16-224"
DINOV2 = "facebook/dinov2-small"

# The first values that transformers gives for `noise`.
LOGITS = [-1.100917, 0.209448, 0.782928, 0.428835, -0.048556, -1.383238]
EMBEDDING = {
    224: [1.910284, 1.188066, 1.189156, -0.852073, -1.207242, 2.784982],
    518: [1.786507, 2.209327, 2.36825, -1.501, -1.512257, 1.928296],
}

pytestmark = pytest.mark.usefixtures("data")  # a bare clone downloads nothing


def noise(size):
    return np.random.RandomState(0).uniform(-1, 1, (1, 3, size, size)).astype(np.float32)


def test_vit_base_compiles_and_serves_in_a_gibibyte(cache):
    locate(f"hf:{VIT}")
    peak = 0

    def measure():
        nonlocal peak
        with suppress(psutil.Error):
            peak = max(peak, sum(p.memory_full_info().pss for p in server.processes()))
        return server.models().get("vit-base-patch16-224", {}).get("state", "loading") != "loading"

    with Server("--model", f"hf:{VIT}", workers=2, wait=False) as server:
        wait_for(measure)
        assert label(server.classify(ZEBRA.read_bytes())) == "zebra"
        measure()
    print(f"the server's processes held at most {peak >> 20} MiB")
    assert 330 << 20 < peak < 1 << 30
    logits = convlet.load(f"hf:{VIT}").run(noise(224))
    assert_close(logits[0, : len(LOGITS)], np.array(LOGITS))


@pytest.mark.parametrize("size", EMBEDDING)
def test_dinov2_gives_its_pooler_output(size):
    embedding = convlet.load(f"hf:{DINOV2}", size=(size, size)).run(noise(size))
    assert embedding.shape == (1, 384)
    assert_close(embedding[0, : len(EMBEDDING[size])], np.array(EMBEDDING[size]))
    arena = prepare(f"hf:{DINOV2}", LoadOptions(size=(size, size))).plan.arena_bytes
    print(f"the arena at {size} pixels has {arena / 1e6:.1f} MB")
    assert arena < 100e6
