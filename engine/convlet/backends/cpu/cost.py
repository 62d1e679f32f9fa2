"""The cost model, in cycles of a core that issues two vector multiply-adds and two loads in each.

It only has to rank the schedules of one layer. `convlet tune` measures them instead.
"""

from convlet.backends.cpu.target import Target

MEMORY_BYTES_PER_CYCLE = 5.0  # weights, which a whole model's run pushes out of the caches
SHARED_CACHE_BYTES_PER_CYCLE = 14.0
TASK_CYCLES = 20_000  # less than this is not worth a task of its own
WANTED_TASKS = 16  # enough for the cores of a board to end a step together


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def even_split(total: int, most: int, unit: int = 1) -> int:
    """The size of the fewest near-equal parts of at most about `most`, in multiples of `unit`."""
    parts = ceil_div(total, max(most, unit))
    return min(ceil_div(ceil_div(total, parts), unit) * unit, total)


def wanted_tasks(cycles: float) -> int:
    """Long layers get more tasks, for machines with more cores."""
    most = max(WANTED_TASKS, int(cycles) // (12 * TASK_CYCLES))
    return max(1, min(most, int(cycles) // TASK_CYCLES))


def panel_widths(rows: int, columns: int, target: Target) -> list[int]:
    """The widths, in vectors, that are worth a look."""
    widest = 8 if rows == 1 else sum(height > 1 for height in target.tile_rows)
    widest = min(widest, target.vectors(columns))
    return [widest] if rows == 1 else list(range(min(2, widest), widest + 1))


def gemm_cycles(
    rows: int, columns: int, words: int, vectors: int, format: int, target: Target
) -> float:
    """For a depth of `words` words of four bytes, in panels of `vectors` vectors."""
    panels, rest = divmod(target.vectors(columns), vectors)
    total = 0.0
    for count, width in ((panels, vectors), (1 if rest else 0, rest or 1)):
        tiles = ceil_div(rows, target.tile_rows[width - 1])
        height = rows / tiles
        arithmetic = height * width / target.words_per_cycle(format)
        loads = (width + height / (4 if target.arm else 1)) / 2
        per_word = max(arithmetic, loads, 4) + 0.1 * loads + 0.2  # a sum takes four cycles
        total += count * (30 + tiles * (words * per_word + height * width + 10))
    return total


def with_weights(cycles: float, size: int, passes: int, target: Target) -> float:
    """Adds the time to read `size` bytes of weights in each of `passes` equal parts of the work."""
    again = size / SHARED_CACHE_BYTES_PER_CYCLE if size > target.l2 // 2 else 0
    first = _overlapped(cycles / passes, size / MEMORY_BYTES_PER_CYCLE)
    return first + (passes - 1) * _overlapped(cycles / passes, again)


def _overlapped(computing: float, reading: float) -> float:
    """Prefetching hides most of the shorter of the two."""
    return max(computing, reading) + 0.25 * min(computing, reading)
