import logging
import os
import traceback
import warnings

import numpy as np

from convlet.errors import ConvletError
from convlet.image import DamagedImage, ImageTooLarge, UnsupportedImage
from convlet.loading.prepare import reopen
from convlet.loading.runner import Runner, preload
from convlet_service.children.worker import oip
from convlet_service.children.worker.execution import Execution
from convlet_service.errors import Refusal
from convlet_service.ipc.messages import (
    Classify,
    Done,
    Infer,
    Limits,
    Load,
    NeedsMemory,
    Order,
    Unload,
)
from convlet_service.ipc.wire import Frame, answer_frames

_CODES: dict[type[Exception], str] = {
    DamagedImage: "damaged_image",
    ImageTooLarge: "image_too_large",
    UnsupportedImage: "unsupported_image",
}


class Worker:
    def __init__(self) -> None:
        self._isa = preload()
        self._runners: dict[int, Runner] = {}
        self._limits = Limits(0, 0)

    def answer(self, frame: Frame) -> Frame:
        try:
            return self._answer(frame)
        except NeedsMemory as need:
            return Frame(NeedsMemory(need.size))
        except Refusal as refusal:
            return Frame(Refusal(refusal.code, refusal.sentence))
        except ConvletError as error:
            return Frame(Refusal(_CODES.get(type(error), "internal_error"), str(error)))
        except Exception as error:
            traceback.print_exc()
            return Frame(Refusal("internal_error", f"The worker failed with {error!r:.200}."))
        finally:
            for descriptor in frame.descriptors:
                os.close(descriptor)

    def _answer(self, frame: Frame) -> Frame:
        match frame.message:
            case Limits() as limits:
                self._limits = limits
                return Frame(self._isa)
            case Load(key, prepared):
                self._runners[key] = Runner(reopen(prepared, frame.descriptors[0]))
                return Frame(self._runners[key].adapter)
            case Order(key, Unload()):
                self._runners.pop(key, None)
            case Order() as order:
                return self._execute(order, bytes(frame.payload))
        return Frame(None)

    def _execute(self, order: Order, payload: bytes) -> Frame:
        runner = self._runners[order.key]
        work = Execution(runner, order, self._limits)
        predictions, response, json_length = [], b"", 0
        match order.task:
            case Classify(top_k, threshold):
                work.reserve_for([payload])
                best = runner.predictions(work.run(work.read(payload)), top_k, threshold)
                predictions = [vars(prediction) for prediction in best]
            case Infer() as task:
                response, json_length = oip.infer(work, task, payload)
            case _:
                blank = np.ones(runner.prepared.input.shape, runner.prepared.input.dtype)
                runner.predictions(work.run(blank))  # a model that gives NaN never takes over
        return Frame(Done(work.stages, work.layer_seconds, predictions, json_length), response)


if __name__ == "__main__":
    warnings.simplefilter("ignore")  # decoders warn about odd files, outside the log's format
    logging.disable()  # the front says what there is to say
    answer_frames(Worker().answer)
