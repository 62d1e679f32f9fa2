"""The worker's main loop: it reads the front end's messages and replies to each."""

import logging
import os
import warnings

from convlet.errors import DamagedPlan
from convlet.loading.prepare import reopen
from convlet.runner import Runner, preload
from convlet_service.children.worker.cores import CoreLocks
from convlet_service.children.worker.execution import Execution, OutOfAllowance
from convlet_service.children.worker.failures import failed, message_of
from convlet_service.children.worker.tasks import TASKS
from convlet_service.errors import RequestError, megabytes
from convlet_service.ipc.messages import (
    Failed,
    Load,
    Loaded,
    NeedsMemory,
    NextImage,
    Order,
    PlanDamaged,
    StageTimes,
    Start,
    Started,
    TaskReply,
    Unload,
)
from convlet_service.ipc.tickets import Claims
from convlet_service.ipc.wire import FrontEndConnection, Packet


class Worker:
    def __init__(
        self, front: FrontEndConnection, start: Start, tickets: int, core_locks: int
    ) -> None:
        self._front, self._limits = front, start
        self._claims = Claims(tickets)
        self._cores = CoreLocks(core_locks, start.slot, start.cores)
        self._runners: dict[int, Runner] = {}

    def answer(self, packet: Packet) -> None:
        received: Load | Order = packet.message
        if (
            isinstance(received, Order)
            and received.ticket
            and not self._claims.claim(received.ticket)
        ):
            return
        try:
            if isinstance(received, Load):
                reply = self._load(received, packet.descriptors[0])
            else:
                reply = self._execute(received, bytes(packet.payload))
        except Exception as error:
            reply = Packet(_failure(error))
        self._front.send(reply)

    def _load(self, load: Load, plan: int) -> Packet:
        self._runners.pop(load.key, None)
        try:
            runner = self._runners[load.key] = Runner(reopen(load.prepared, plan))
        finally:
            os.close(plan)
        return Packet(Loaded(runner.adapter, runner.group))

    def _execute(self, order: Order, payload: bytes) -> Packet:
        if isinstance(order.task, Unload):
            self._runners.pop(order.key, None)
            return Packet(TaskReply(StageTimes(), 0))
        with self._cores.own():
            runner = self._runners[order.key]
            work = Execution(runner, order, self._limits, self._cores, self._announce_next_image)
            reply, answer = TASKS[type(order.task)](work, order.task, payload)
        answer = b"".join([answer, *work.layer_seconds])
        if len(answer) > self._limits.max_answer:
            found, limit = megabytes(len(answer)), megabytes(self._limits.max_answer)
            message = f"The answer would be {found}, over the limit of {limit}. Ask for less."
            raise RequestError("bad_request", message)
        return Packet(reply, answer)

    def _announce_next_image(self) -> None:
        self._front.send(Packet(NextImage()))


def _failure(error: Exception) -> Failed | NeedsMemory | PlanDamaged:
    match error:
        case OutOfAllowance():
            return NeedsMemory(error.size)
        case DamagedPlan():
            return PlanDamaged(message_of(error))
    return failed(error)


def main() -> None:
    warnings.simplefilter("ignore")  # decoders warn about odd files, which the client is told of
    logging.disable()  # only the front end logs
    front, isa = FrontEndConnection(), preload()
    packets = front.packets()
    if first := next(packets, None):
        worker = Worker(front, first.message, *first.descriptors)
        front.send(Packet(Started(isa)))
        for packet in packets:
            worker.answer(packet)
            del packet  # an idle worker keeps no upload alive


if __name__ == "__main__":
    main()
