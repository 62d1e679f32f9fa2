"""What a worker does for each kind of task. Each gives its reply, and that reply's payload."""

from collections.abc import Callable
from typing import Any

import numpy as np

from convlet_service.children.worker import oip
from convlet_service.children.worker.execution import Execution
from convlet_service.ipc.messages import Classified, Classify, Done, Infer, Prediction, Warm


def classify(work: Execution, task: Classify, payload: bytes) -> tuple[Done, bytes]:
    [photo] = work.admit([payload])
    best = work.runner.predictions(work.run(work.read(photo)), task.top_k, task.threshold)
    return Classified(*work.times(), [Prediction(p.index, p.label, p.score) for p in best]), b""


def warm(work: Execution, task: Warm, payload: bytes) -> tuple[Done, bytes]:
    info = work.runner.prepared.input
    # Scores are made too, so that a model that gives NaN never takes over.
    work.runner.predictions(work.run(np.ones(info.shape, info.dtype)))
    return Done(*work.times()), b""


TASKS: dict[type, Callable[[Execution, Any, bytes], tuple[Done, bytes]]] = {
    Classify: classify,
    Infer: oip.infer,
    Warm: warm,
}
