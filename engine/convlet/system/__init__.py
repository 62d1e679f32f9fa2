"""What the engine needs of the machine: the native library, the cache, cores and files."""

from convlet.system.cores import choose_cores, usable_cores
from convlet.system.memory import usable_memory

__all__ = ["choose_cores", "usable_cores", "usable_memory"]
