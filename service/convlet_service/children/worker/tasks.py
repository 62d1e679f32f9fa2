"""One function for each kind of task. Each returns its reply and that reply's payload."""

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
    Classify,
    ClassifyRegions,
    ClassifyReply,
    Draw,
    DrawReply,
    DrawWhole,
    Failed,
    GroupReply,
    ImageResult,
    Infer,
    InferItem,
    Prediction,
    RegionsReply,
    Respond,
    ResultOptions,
    RunGroup,
    TaskReply,
    Warm,
)

_WHOLE_SIDE = 768  # pixels
_DRAWING_BYTES = 100  # for each pixel, since it is done in float64


def one_image(
    work: Execution, task: Classify | InferItem, payload: bytes
) -> tuple[TaskReply, bytes]:
    x = _input(work, task, payload)
    return _reply(work, task, Run(x, work.run(x, _keep(task))))


def run_group(work: Execution, task: RunGroup, payload: bytes) -> tuple[TaskReply, bytes]:
    """Like `one_image` for each member. One that fails gets None, and is later sent alone."""
    inputs: dict[Execution, Array] = {}
    places: list[int] = []
    for place, (start, end) in enumerate(pairwise([0, *accumulate(task.sizes)])):
        with suppress(ConvletError, OutOfAllowance):
            own = work.another()
            inputs[own] = _input(own, task.members[place], payload[start:end])
            places.append(place)
    keep: Keep = "features" if "features" in map(_keep, task.members) else "outputs"
    replies: list[TaskReply | None] = [None] * len(task.members)
    payloads = [b""] * len(task.members)
    for place, own, result in zip(places, inputs, work.run_together(inputs, keep), strict=True):
        with suppress(ConvletError):
            replies[place], answer = _reply(own, task.members[place], Run(inputs[own], result))
            payloads[place] = b"".join([answer, *own.layer_seconds])
    return GroupReply(*work.times(), replies, list(map(len, payloads))), b"".join(payloads)


def _input(work: Execution, task: Classify | InferItem, payload: bytes) -> Array:
    if isinstance(task, InferItem):
        return oip.item_input(work, task.encoded, payload)
    return work.read(work.admit(payload, task.spec))


def _reply(work: Execution, task: Classify | InferItem, run: Run) -> tuple[TaskReply, bytes]:
    if isinstance(task, InferItem):
        return TaskReply(*work.times()), b"".join(
            run.result.outputs[i].tobytes() for i in task.outputs
        )
    result, vector = _image_result(work, task.wanted, run)
    return ClassifyReply(*work.times(), result), vector


def classify_regions(
    work: Execution, task: ClassifyRegions, payload: bytes
) -> tuple[TaskReply, bytes]:
    runs = work.run_regions(work.admit(payload, task.spec), _keep(task))
    found: list[tuple[ImageResult | Failed, bytes]] = [
        _image_result(work, task.wanted, run) if isinstance(run, Run) else (failed(run), b"")
        for run in runs
    ]
    results, vectors = zip(*found, strict=True)
    return RegionsReply(*work.times(), list(results)), b"".join(vectors)


def _keep(task: Classify | ClassifyRegions | InferItem) -> Keep:
    return "outputs" if isinstance(task, InferItem) or not task.wanted.embedding else "features"


def _image_result(work: Execution, wanted: ResultOptions, run: Run) -> tuple[ImageResult, bytes]:
    """One image's result, and its embedding's bytes if that was requested."""
    runner, scores, best, vector = work.runner, run.result.outputs[0], [], b""
    if wanted.top_k:
        # The top class comes even from below the threshold, since the metrics count it.
        best = runner.predictions(scores, wanted.top_k, wanted.threshold)
        best = best or runner.predictions(scores, 1)
    if wanted.embedding:
        vector = embedding(runner.features(run.result), wanted.normalize).tobytes()
    prepared = runner.prepared
    blank = image.is_blank(run.x, prepared.recipe.require_preprocess(), prepared.input)
    return ImageResult([Prediction(p.index, p.label, p.score) for p in best], blank), vector


def draw(work: Execution, task: Draw, payload: bytes) -> tuple[TaskReply, bytes]:
    photo = work.admit(payload, task.spec)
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
    return DrawReply(*work.times(), width, height, index), image.as_png(pixels)


def draw_whole(work: Execution, task: DrawWhole, payload: bytes) -> tuple[TaskReply, bytes]:
    work.reserve(12 * _WHOLE_SIDE**2)
    fitted = image.Preprocess((_WHOLE_SIDE, _WHOLE_SIDE), "pad")
    decoded = work.decode(work.admit(payload, task.spec._replace(crops=()), fitted))
    height, width = decoded.size
    return DrawReply(*work.times(), width, height), image.as_png(
        image.reduced(decoded, _WHOLE_SIDE)
    )


def warm(work: Execution, task: Warm, payload: bytes) -> tuple[TaskReply, bytes]:
    info = work.runner.prepared.input
    # Scores are made too, so that a model that gives NaN never takes over.
    work.runner.probabilities(work.run(np.ones(info.shape, info.dtype)).outputs[0])
    return TaskReply(*work.times()), b""


TASKS: dict[type, Callable[[Execution, Any, bytes], tuple[TaskReply, bytes]]] = {
    Classify: one_image,
    ClassifyRegions: classify_regions,
    Draw: draw,
    DrawWhole: draw_whole,
    Infer: oip.infer,
    InferItem: one_image,
    Respond: oip.respond,
    RunGroup: run_group,
    Warm: warm,
}
