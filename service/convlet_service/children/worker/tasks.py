"""What a worker does for each kind of task. Each gives its reply, and that reply's payload."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from convlet import image
from convlet.runner import Keep
from convlet.scores import embedding
from convlet_service.children.worker import oip
from convlet_service.children.worker.execution import Execution, Run
from convlet_service.children.worker.failures import failed
from convlet_service.ipc.messages import (
    Classified,
    Classify,
    ClassifyEach,
    Done,
    Draw,
    Drawn,
    DrawWhole,
    EachClassified,
    Failed,
    Finding,
    Infer,
    InferItem,
    Prediction,
    Respond,
    Wanted,
    Warm,
)

_WHOLE_SIDE = 768  # pixels
_DRAWING_BYTES = 100  # for each pixel, since it is done in float64


def classify(work: Execution, task: Classify, payload: bytes) -> tuple[Done, bytes]:
    x = work.read(work.admit(payload, task.reading))
    finding, vector = _finding(work, task.wanted, Run(x, work.run(x, _keep(task.wanted))))
    return Classified(*work.times(), finding), vector


def classify_each(work: Execution, task: ClassifyEach, payload: bytes) -> tuple[Done, bytes]:
    runs = work.run_regions(work.admit(payload, task.reading), _keep(task.wanted))
    found: list[tuple[Finding | Failed, bytes]] = [
        _finding(work, task.wanted, run) if isinstance(run, Run) else (failed(run), b"")
        for run in runs
    ]
    results, vectors = zip(*found, strict=True)
    return EachClassified(*work.times(), list(results)), b"".join(vectors)


def _keep(wanted: Wanted) -> Keep:
    return "features" if wanted.embedding else "outputs"


def _finding(work: Execution, wanted: Wanted, run: Run) -> tuple[Finding, bytes]:
    """With the embedding's bytes, if that is wanted."""
    runner, scores, best, vector = work.runner, run.result.outputs[0], [], b""
    if wanted.top_k:
        # The top class comes even from below the threshold, since the metrics count it.
        best = runner.predictions(scores, wanted.top_k, wanted.threshold)
        best = best or runner.predictions(scores, 1)
    if wanted.embedding:
        vector = embedding(runner.features(run.result), wanted.normalize).tobytes()
    prepared = runner.prepared
    blank = image.is_blank(run.x, prepared.recipe.require_preprocess(), prepared.input)
    return Finding([Prediction(p.index, p.label, p.score) for p in best], blank), vector


def draw(work: Execution, task: Draw, payload: bytes) -> tuple[Done, bytes]:
    photo = work.admit(payload, task.reading)
    work.reserve(_DRAWING_BYTES * math.prod(photo.preprocess.size))
    decoded = work.decode(photo)
    x, (height, width) = work.resize(photo, decoded), decoded.size
    del decoded
    pixels = image.as_seen(x, photo.preprocess, work.runner.prepared.input)
    index = task.index
    if task.heat:
        result = work.run(x, "maps")
        if index is None:
            index = int(work.runner.probabilities(result.outputs[0]).argmax())
        scores = work.heat(result)
        if scores.shape[-1] == 1:  # one output stands for two classes
            scores = np.concatenate([-scores, scores], -1)
        pixels = image.under_heat(pixels, scores[..., index])
    return Drawn(*work.times(), width, height, index), image.as_png(pixels)


def draw_whole(work: Execution, task: DrawWhole, payload: bytes) -> tuple[Done, bytes]:
    work.reserve(12 * _WHOLE_SIDE**2)
    fitted = image.Preprocess((_WHOLE_SIDE, _WHOLE_SIDE), "pad")
    decoded = work.decode(work.admit(payload, task.reading._replace(crops=()), fitted))
    height, width = decoded.size
    return Drawn(*work.times(), width, height), image.as_png(image.reduced(decoded, _WHOLE_SIDE))


def warm(work: Execution, task: Warm, payload: bytes) -> tuple[Done, bytes]:
    info = work.runner.prepared.input
    # Scores are made too, so that a model that gives NaN never takes over.
    work.runner.probabilities(work.run(np.ones(info.shape, info.dtype)).outputs[0])
    return Done(*work.times()), b""


TASKS: dict[type, Callable[[Execution, Any, bytes], tuple[Done, bytes]]] = {
    Classify: classify,
    ClassifyEach: classify_each,
    Draw: draw,
    DrawWhole: draw_whole,
    Infer: oip.infer,
    InferItem: oip.infer_item,
    Respond: oip.respond,
    Warm: warm,
}
