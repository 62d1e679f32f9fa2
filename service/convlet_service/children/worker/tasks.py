"""What a worker does for each kind of task. Each gives its reply, and that reply's payload."""

import math
from collections.abc import Callable
from contextlib import suppress
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from convlet import image
from convlet.errors import ConvletError
from convlet.graph.tensor import Array
from convlet.runner import Keep
from convlet.scores import embedding
from convlet_service.children.worker import oip
from convlet_service.children.worker.execution import Execution, OutOfAllowance, Run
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
    EachDone,
    Failed,
    Finding,
    Infer,
    InferItem,
    Prediction,
    Respond,
    Together,
    Wanted,
    Warm,
)

_WHOLE_SIDE = 768  # pixels
_DRAWING_BYTES = 100  # for each pixel, since it is done in float64


def one_image(work: Execution, task: Classify | InferItem, payload: bytes) -> tuple[Done, bytes]:
    x = _input(work, task, payload)
    return _reply(work, task, Run(x, work.run(x, _keep(task))))


def together(work: Execution, task: Together, payload: bytes) -> tuple[Done, bytes]:
    """`one_image` for each. A member that fails gets its error when the front sends it alone."""
    inputs: dict[Execution, Array] = {}
    places: list[int] = []
    for place, (start, end) in enumerate(pairwise([0, *accumulate(task.sizes)])):
        with suppress(ConvletError, OutOfAllowance):
            own = work.another()
            inputs[own] = _input(own, task.members[place], payload[start:end])
            places.append(place)
    keep: Keep = "features" if "features" in map(_keep, task.members) else "outputs"
    replies: list[Done | None] = [None] * len(task.members)
    payloads = [b""] * len(task.members)
    for place, own, result in zip(places, inputs, work.run_together(inputs, keep), strict=True):
        with suppress(ConvletError):
            replies[place], answer = _reply(own, task.members[place], Run(inputs[own], result))
            payloads[place] = b"".join([answer, *own.layer_seconds])
    return EachDone(*work.times(), replies, list(map(len, payloads))), b"".join(payloads)


def _input(work: Execution, task: Classify | InferItem, payload: bytes) -> Array:
    if isinstance(task, InferItem):
        return oip.item_input(work, task.encoded, payload)
    return work.read(work.admit(payload, task.reading))


def _reply(work: Execution, task: Classify | InferItem, run: Run) -> tuple[Done, bytes]:
    if isinstance(task, InferItem):
        return Done(*work.times()), b"".join(run.result.outputs[i].tobytes() for i in task.outputs)
    finding, vector = _finding(work, task.wanted, run)
    return Classified(*work.times(), finding), vector


def classify_each(work: Execution, task: ClassifyEach, payload: bytes) -> tuple[Done, bytes]:
    runs = work.run_regions(work.admit(payload, task.reading), _keep(task))
    found: list[tuple[Finding | Failed, bytes]] = [
        _finding(work, task.wanted, run) if isinstance(run, Run) else (failed(run), b"")
        for run in runs
    ]
    results, vectors = zip(*found, strict=True)
    return EachClassified(*work.times(), list(results)), b"".join(vectors)


def _keep(task: Classify | ClassifyEach | InferItem) -> Keep:
    return "outputs" if isinstance(task, InferItem) or not task.wanted.embedding else "features"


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
    Classify: one_image,
    ClassifyEach: classify_each,
    Draw: draw,
    DrawWhole: draw_whole,
    Infer: oip.infer,
    InferItem: one_image,
    Respond: oip.respond,
    Together: together,
    Warm: warm,
}
