"""What a worker does for each kind of task. Each gives its reply, and that reply's payload."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from convlet import image
from convlet.loading.info import Array
from convlet.loading.variants import embedding
from convlet_service.children.worker import oip
from convlet_service.children.worker.execution import Execution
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
    Embed,
    Embedded,
    Failed,
    Infer,
    InferItem,
    Prediction,
    Respond,
    Warm,
)

_WHOLE_SIDE = 768  # pixels
_DRAWING_BYTES = 100  # for each pixel, since it is done in float64


def classify(work: Execution, task: Classify, payload: bytes) -> tuple[Done, bytes]:
    best = _best(work, task, work.run(work.read(work.admit(payload, task.reading))))
    return Classified(*work.times(), best), b""


def classify_each(work: Execution, task: ClassifyEach, payload: bytes) -> tuple[Done, bytes]:
    photo = work.admit(payload, task.reading)
    results: list[list[Prediction] | Failed] = [
        failed(output) if isinstance(output, Exception) else _best(work, task, output)
        for output in work.run_regions(photo)
    ]
    return EachClassified(*work.times(), results), b""


def _best(work: Execution, task: Classify | ClassifyEach, output: Array) -> list[Prediction]:
    """The top class comes even from below the threshold, since the metrics count it."""
    predictions = work.runner.predictions
    best = predictions(output, task.top_k, task.threshold) or predictions(output, 1)
    return [Prediction(p.index, p.label, p.score) for p in best]


def embed(work: Execution, task: Embed, payload: bytes) -> tuple[Done, bytes]:
    work.reserve(100 * math.prod(work.runner.prepared.outputs[0].shape))  # as JSON
    features = work.run(work.read(work.admit(payload, task.reading)))
    return Embedded(*work.times(), embedding(features, task.normalize).tolist()), b""


def draw(work: Execution, task: Draw, payload: bytes) -> tuple[Done, bytes]:
    photo = work.admit(payload, task.reading)
    work.reserve(_DRAWING_BYTES * math.prod(photo.preprocess.size))
    decoded = work.decode(photo)
    x, (height, width) = work.resize(photo, decoded), decoded.size
    del decoded
    pixels = image.as_seen(x, photo.preprocess, work.runner.prepared.input)
    if task.index is not None:
        scores = work.run(x)[0]
        if scores.shape[-1] == 1:  # one output stands for two classes
            scores = np.concatenate([-scores, scores], -1)
        pixels = image.under_heat(pixels, scores[..., task.index])
    return Drawn(*work.times(), width, height), image.as_png(pixels)


def draw_whole(work: Execution, task: DrawWhole, payload: bytes) -> tuple[Done, bytes]:
    work.reserve(12 * _WHOLE_SIDE**2)
    fitted = image.Preprocess((_WHOLE_SIDE, _WHOLE_SIDE), "pad")
    decoded = work.decode(work.admit(payload, task.reading._replace(crops=()), fitted))
    height, width = decoded.size
    return Drawn(*work.times(), width, height), image.as_png(image.reduced(decoded, _WHOLE_SIDE))


def warm(work: Execution, task: Warm, payload: bytes) -> tuple[Done, bytes]:
    info = work.runner.prepared.input
    # Scores are made too, so that a model that gives NaN never takes over.
    work.runner.probabilities(work.run(np.ones(info.shape, info.dtype)))
    return Done(*work.times()), b""


TASKS: dict[type, Callable[[Execution, Any, bytes], tuple[Done, bytes]]] = {
    Classify: classify,
    ClassifyEach: classify_each,
    Draw: draw,
    DrawWhole: draw_whole,
    Embed: embed,
    Infer: oip.infer,
    InferItem: oip.infer_item,
    Respond: oip.respond,
    Warm: warm,
}
