"""Heat maps, on each family of heads."""

import numpy as np
import pytest

from convlet.loading.prepare import prepare
from convlet.runner import Runner
from tests.library import checkpoints


def heat_and_scores(folder):
    runner = Runner(prepare(folder))
    x = np.random.default_rng(0).normal(size=runner.prepared.input.shape).astype(np.float32)
    result = runner.run(x, keep="maps")
    return runner.heat(result), result.outputs[0][0]


@pytest.mark.parametrize("kind", ["timm", "resnet", "mobilenet_v2", "timm_efficientnet"])
def test_a_linear_heads_map_averages_to_the_scores(tmp_path, kind):
    checkpoints.write(tmp_path, kind)
    heat, scores = heat_and_scores(tmp_path)
    assert min(heat.shape[:2]) > 1
    assert heat.mean((0, 1)) == pytest.approx(scores, abs=1e-4 * float(np.abs(scores).max()))


@pytest.mark.parametrize("kind", ["timm_mobilenet", "vit", "deit", "dinov2", "timm_vit"])
def test_other_heads_give_a_square_map_that_varies(tmp_path, kind):
    checkpoints.write(tmp_path, kind)
    heat, scores = heat_and_scores(tmp_path)
    rows, columns, classes = heat.shape
    assert rows == columns > 1 and classes == len(scores) and heat.std((0, 1)).min() > 0
