"""Dynamic batching: queued images run as one group, so that the weights are read only once.

No request is delayed to fill a group: one is formed from the jobs that are already queued when a
worker is about to be given a job. Each member gets bit for bit the result that it would get alone.
If anything goes wrong in a group, its members go back to the queue and run one by one.
"""

from collections.abc import Callable
from itertools import accumulate, pairwise

from convlet_service.core.pool.queue import Job, Queue
from convlet_service.errors import RequestError
from convlet_service.ipc.messages import Classify, GroupReply, InferItem, RunGroup
from convlet_service.system import MIB

_LARGEST_PAYLOAD = MIB  # payloads are copied, and a larger photo's time is mostly decoding


def _may_join(job: Job) -> bool:
    plain = not (job.alone or job.version.slow or job.extra_memory or job.reply.done())
    return (
        plain
        and isinstance(job.task, Classify | InferItem)
        and len(job.payload) <= _LARGEST_PAYLOAD
    )


def group_first(queue: Queue, workers: int, changed: Callable[[Job], None]) -> None:
    """Merges the first queued job with others for the same model version.

    It takes at most one worker's share of them, so that other workers still have work. `changed` is
    called with the group when that has ended, since some members may then be queued again.
    """
    if not (first := queue.first_ordinary()) or first.version.group == 1 or not _may_join(first):
        return
    alike = [job for job in queue if job.version is first.version and _may_join(job)]
    members = alike[: min(first.version.group, -(-len(alike) // workers))]
    if len(members) == 1:
        return
    tasks = [job.task for job in members if isinstance(job.task, Classify | InferItem)]
    group = Job(
        first.version,
        RunGroup(tasks, [len(job.payload) for job in members]),
        b"".join(job.payload for job in members),
        first.slot,
        sequence=first.sequence,
        lost_workers=1,  # so that a failed group is never retried as a group
        requests=len(members),
    )

    def end_if_unwanted(_: object) -> None:
        if all(job.reply.done() for job in members):
            group.finish(RequestError("client_gone", "Nobody waits for this any more."))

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
        case GroupReply(members=replies, sizes=sizes), bytearray(payload):
            places = pairwise([0, *accumulate(sizes)])
            for job, reply, (start, end) in zip(members, replies, places, strict=False):
                if isinstance(reply, job.task.reply):
                    job.finish((reply, payload[start:end]))
