"""Child processes, none of which outlives this one."""

import asyncio
import os
import signal
import sys
from asyncio.subprocess import DEVNULL, Process
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager, suppress

from convlet_service.system import become_expendable

CONVLET = "convlet_service"  # as a module, it is the `convlet` command
_FIRST_PAUSE, _MAX_PAUSE = 0.5, 8.0


@asynccontextmanager
async def child(
    module: str,
    *arguments: str,
    stdin: int = DEVNULL,
    stdout: int = DEVNULL,
    stderr: int = DEVNULL,
    environment: Mapping[str, str] | None = None,
    niceness: int = 0,
) -> AsyncIterator[Process]:
    """Runs `python -m module`, and kills it at the end of the block."""

    def prepare() -> None:
        become_expendable()
        os.nice(niceness)

    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-P", "-m", module, *arguments),
        stdin=stdin,
        stdout=stdout,
        stderr=stderr,
        env=environment,
        limit=1 << 20,
        preexec_fn=prepare,
        process_group=0,  # Ctrl-C is for us, and we end the children in order
    )
    try:
        yield process
    finally:
        if process.returncode is None:
            with suppress(ProcessLookupError):  # `process.kill` might reap it before asyncio does
                os.kill(process.pid, signal.SIGKILL)
        if process.stdout:
            await process.stdout.read()  # `wait` also waits for a full pipe to be emptied
        await process.wait()


def back_off() -> Iterator[float]:
    """The seconds to wait before each new try."""
    pause = _FIRST_PAUSE
    while True:
        yield pause
        pause = min(2 * pause, _MAX_PAUSE)
