"""Refuses to go on where importing NumPy would end the process with "Illegal instruction".

From version 2.4, NumPy's x86-64 wheels need x86-64-v2. The CPU that many virtual machines show by
default (kvm64, qemu64) lacks it.
"""

import ctypes
import os
import sys
from functools import cache

from convlet.errors import ConvletError
from convlet.system.packages import install_command

# SSSE3, SSE4.1, SSE4.2 and POPCNT, in register ECX of CPUID's leaf 1.
_X86_64_V2 = 1 << 9 | 1 << 19 | 1 << 20 | 1 << 23


@cache
def check_numpy_can_run() -> None:
    if "numpy" not in sys.modules and _cpu_lacks_v2() and _numpy_needs_v2():
        raise ConvletError(
            "this CPU lacks x86-64-v2, which NumPy needs from version 2.4: set the virtual "
            f"machine's CPU type to 'host', or run: {install_command('numpy<2.4')}"
        )


def _cpu_lacks_v2() -> bool:
    """Asks glibc (<sys/platform/x86.h>), since /proc/cpuinfo shows an emulator's host."""
    if os.uname().machine != "x86_64":
        return False
    leaf = getattr(ctypes.CDLL(None), "__x86_get_cpuid_feature_leaf", None)
    if leaf is None:  # older than glibc 2.33, or another C library
        return False
    leaf.restype = ctypes.POINTER(ctypes.c_uint32)
    _eax, _ebx, ecx = leaf(0)[:3]  # its first record is leaf 1
    return bool(_X86_64_V2 & ~ecx)


def _numpy_needs_v2() -> bool:
    """Only NumPy's own wheels are known to. Whoever builds it can choose a lower baseline."""
    from importlib.metadata import distribution

    numpy = distribution("numpy")
    version = tuple(int(part) for part in numpy.version.split(".")[:2])
    return version >= (2, 4) and "manylinux" in (numpy.read_text("WHEEL") or "")
