import asyncio

from convlet_service.core.pool.queue import Job, Queue

MIB = 1 << 20


def in_loop(test):
    async def run():
        test()

    return lambda: asyncio.run(run())


def needing(queue, megabytes):
    job = Job(None, None)
    queue.ask_for_memory(job, megabytes * MIB)
    return job


@in_loop
def test_large_images_share_one_budget_while_small_ones_pass():
    queue = Queue(132 * MIB, workers=2)  # 16 MiB for each, and 100 to share
    medium, second, first = needing(queue, 20), needing(queue, 100), needing(queue, 100)
    queue.add(small := Job(None, None))
    assert queue.take([0, 1]) == (first, 1)
    assert queue.take([0]) == (small, 0)
    assert queue.take([0]) is None  # `medium` would fit, but must not starve `second`
    queue.release(first)
    assert [queue.take([0, 1])[0], queue.take([0])[0]] == [second, medium]


@in_loop
def test_image_that_can_never_fit_is_refused():
    queue = Queue(132 * MIB, workers=2)
    assert not needing(queue, 116).reply.done()
    assert needing(queue, 117).reply.result().status == 413


@in_loop
def test_job_for_one_worker_waits_for_that_worker():
    queue = Queue(132 * MIB, workers=2)
    queue.add(pinned := Job(None, None, slot=0))
    assert queue.take([1]) is None
    assert queue.take([0, 1]) == (pinned, 0)
