"""Lets images that are waiting at once run together, so that they share the reading of weights.

Nothing waits for company: a group is made of the jobs in the queue when a worker is about to be
given one. Whatever goes wrong in a group, its members go back to the queue and run alone.
"""

from collections.abc import Callable
from itertools import accumulate, pairwise

from convlet_service.core.pool.queue import Job, Queue
from convlet_service.errors import Refusal
from convlet_service.ipc.messages import Classify, EachDone, InferItem, Together
from convlet_service.system import MIB

_LARGEST_PAYLOAD = MIB  # they are copied, and a larger photo's time goes to decoding anyway


def _may_join(job: Job) -> bool:
    plain = not (job.alone or job.version.slow or job.borrows or job.reply.done())
    return (
        plain
        and isinstance(job.task, Classify | InferItem)
        and len(job.payload) <= _LARGEST_PAYLOAD
    )


def group_first(queue: Queue, workers: int, changed: Callable[[Job], None]) -> None:
    """Joins the first job and others of its model, but leaves every worker its share of them.

    `changed` hears of the group when it has ended, and some of its members may wait again.
    """
    if not (first := queue.first_plain()) or first.version.group == 1 or not _may_join(first):
        return
    alike = [job for job in queue if job.version is first.version and _may_join(job)]
    members = alike[: min(first.version.group, -(-len(alike) // workers))]
    if len(members) == 1:
        return
    tasks = [job.task for job in members if isinstance(job.task, Classify | InferItem)]
    group = Job(
        first.version,
        Together(tasks, [len(job.payload) for job in members]),
        b"".join(job.payload for job in members),
        first.slot,
        made=first.made,
        lost_workers=1,  # so that it is not tried again as it is
        requests=len(members),
    )

    def end_if_unwanted(_: object) -> None:
        if all(job.reply.done() for job in members):
            group.finish(Refusal("client_gone", "Nobody waits for this any more."))

    def share_out(_: object) -> None:
        _answer(group, members)
        for job in reversed(members):
            if not job.reply.done():
                job.alone = True
                queue.add(job, first=True)
        members.clear()  # they and the group refer to each other, and hold uploads
        changed(group)

    for job in members:
        queue.discard(job)
        job.start()
        job.reply.add_done_callback(end_if_unwanted)
    group.reply.add_done_callback(share_out)
    queue.add(group, first=True)


def _answer(group: Job, members: list[Job]) -> None:
    """Gives each member its own reply, where the worker has sent one."""
    for job in members:
        job.waited += group.waited
    match group.reply.result():
        case EachDone(members=replies, sizes=sizes), bytearray(payload):
            places = pairwise([0, *accumulate(sizes)])
            for job, reply, (start, end) in zip(members, replies, places, strict=False):
                if isinstance(reply, job.task.reply):
                    job.finish((reply, payload[start:end]))
