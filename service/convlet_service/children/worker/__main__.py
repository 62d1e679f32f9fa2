import logging
import os
import warnings

from convlet.errors import DamagedPlan
from convlet.loading.prepare import reopen
from convlet.runner import Runner, preload
from convlet_service.children.worker.cores import Cores
from convlet_service.children.worker.execution import Execution, OutOfAllowance
from convlet_service.children.worker.failures import failed, sentence_of
from convlet_service.children.worker.tasks import TASKS
from convlet_service.errors import Refusal, megabytes
from convlet_service.ipc.messages import (
    Done,
    Failed,
    Load,
    Loaded,
    NeedsMemory,
    NextImage,
    Order,
    PlanDamaged,
    Stages,
    Start,
    Started,
    Unload,
)
from convlet_service.ipc.tickets import Claims
from convlet_service.ipc.wire import Frame, Front


class Worker:
    def __init__(self, front: Front, start: Start, tickets: int, core_locks: int) -> None:
        self._front, self._limits = front, start
        self._claims = Claims(tickets)
        self._cores = Cores(core_locks, start.slot, start.cores)
        self._runners: dict[int, Runner] = {}

    def answer(self, frame: Frame) -> None:
        message: Load | Order = frame.message
        if isinstance(message, Order) and message.ticket and not self._claims.claim(message.ticket):
            return
        try:
            if isinstance(message, Load):
                reply = self._load(message, frame.descriptors[0])
            else:
                reply = self._execute(message, bytes(frame.payload))
        except Exception as error:
            reply = Frame(_failure(error))
        self._front.send(reply)

    def _load(self, load: Load, plan: int) -> Frame:
        self._runners.pop(load.key, None)
        try:
            runner = self._runners[load.key] = Runner(reopen(load.prepared, plan))
        finally:
            os.close(plan)
        return Frame(Loaded(runner.adapter, runner.group))

    def _execute(self, order: Order, payload: bytes) -> Frame:
        if isinstance(order.task, Unload):
            self._runners.pop(order.key, None)
            return Frame(Done(Stages(), 0))
        with self._cores.own():
            runner = self._runners[order.key]
            work = Execution(runner, order, self._limits, self._cores, self._announce_next_image)
            done, answer = TASKS[type(order.task)](work, order.task, payload)
        answer = b"".join([answer, *work.layer_seconds])
        if len(answer) > self._limits.max_answer:
            found, limit = megabytes(len(answer)), megabytes(self._limits.max_answer)
            sentence = f"The answer would be {found}, over the limit of {limit}. Ask for less."
            raise Refusal("bad_request", sentence)
        return Frame(done, answer)

    def _announce_next_image(self) -> None:
        self._front.send(Frame(NextImage()))


def _failure(error: Exception) -> Failed | NeedsMemory | PlanDamaged:
    match error:
        case OutOfAllowance():
            return NeedsMemory(error.size)
        case DamagedPlan():
            return PlanDamaged(sentence_of(error))
    return failed(error)


def main() -> None:
    warnings.simplefilter("ignore")  # decoders warn about odd files, which the client is told of
    logging.disable()  # the front says what there is to say
    front, isa = Front(), preload()
    frames = front.frames()
    if first := next(frames, None):
        worker = Worker(front, first.message, *first.descriptors)
        front.send(Frame(Started(isa)))
        for frame in frames:
            worker.answer(frame)
            del frame  # an idle worker keeps no upload alive


if __name__ == "__main__":
    main()
