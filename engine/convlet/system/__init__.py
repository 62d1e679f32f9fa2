"""What the engine needs of the machine: the native library, the cache, cores and files."""

from convlet.system.cores import choose_cores, usable_cores
from convlet.system.memory import usable_memory
from convlet.system.text import printable

__all__ = ["choose_cores", "printable", "usable_cores", "usable_memory"]
