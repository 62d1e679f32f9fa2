"""Starts a child process with a minimal environment, and logs what it prints.

Children start as `python -m`, since `multiprocessing` would import the web framework in each.
"""

import asyncio
import os
import re
import signal
import subprocess
import sys

from convlet_service.logs import fields, log

# What Python, the loader, the engine and the GPU's drivers read. Never a credential.
_INHERITED = re.compile(
    r"PATH|HOME|USER|LOGNAME|TMPDIR|TZ|LANG|LC_\w+|XDG_\w+|PYTHON\w+|LD_\w+|MALLOC_\w+|GLIBC_TUNABLES"
    r"|CONVLET_(CACHE_DIR|ISA|LIBRARY)|HF_(HOME|HUB_CACHE|HUB_OFFLINE)|HUGGINGFACE_HUB_CACHE"
    r"|(WGPU|VK|MESA|LIBGL|EGL|LP|V3D|PAN|__GLX|__EGL|__NV)_\w+|DRI_PRIME|NVIDIA_VISIBLE_DEVICES"
    r"|QEMU_\w+|(A|UB)SAN_OPTIONS|\w+_NUM_THREADS"
)
_MAX_LINE = 500  # bytes
_MAX_LINES = 60  # logged from one read: enough for a traceback


class Process:
    def __init__(self, module: str, socket: int) -> None:
        self._name = module.rpartition(".")[2]
        self._popen = subprocess.Popen(
            [sys.executable, "-P", "-m", module, str(socket)],
            env={name: value for name, value in os.environ.items() if _INHERITED.fullmatch(name)},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            pass_fds=[socket],
        )
        assert self._popen.stdout
        self.pid, self._output = self._popen.pid, self._popen.stdout
        self._unfinished_line = b""
        os.set_blocking(self._output.fileno(), False)
        self._loop = asyncio.get_running_loop()
        self._loop.add_reader(self._output.fileno(), self._log_output)

    async def stop(self) -> str:
        """Kills the process if it still lives, and says how it ended."""
        self._popen.kill()
        if not self._output.closed:
            self._log_output()
            self._close_output()
        if (status := self._popen.returncode) is None:
            status = await asyncio.to_thread(self._popen.wait)
        return f"exit status {status}" if status >= 0 else f"signal: {signal.strsignal(-status)}"

    def _log_output(self) -> None:
        try:
            data = os.read(self._output.fileno(), 1 << 16)
        except BlockingIOError:
            return
        if not data:
            return self._close_output()
        *lines, rest = (self._unfinished_line + data).split(b"\n")
        self._unfinished_line = rest[:_MAX_LINE]
        for line in lines[-_MAX_LINES:]:
            self._log(line)

    def _close_output(self) -> None:
        if not self._output.closed:
            self._log(self._unfinished_line)
            self._loop.remove_reader(self._output.fileno())
            self._output.close()

    def _log(self, line: bytes) -> None:
        if text := line[:_MAX_LINE].decode(errors="replace").rstrip():
            log.warning("%s", text, extra=fields(child=self._name, pid=self.pid))
