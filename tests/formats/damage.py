"""Damages a model file in many seeded ways, then loads and runs each copy.

It is a process of its own, so that a crash or a hang fails one test and its memory can be measured:

    python -m tests.formats.damage ROUNDS SEED TARGET MODEL [WEIGHTS]

TARGET is the file to damage, in place. Each round's number goes to stderr before it starts, and
the copy that caused a failure stays behind.
"""

import faulthandler
import json
import random
import re
import sys
from collections import Counter
from pathlib import Path

import numpy as np

import convlet

HANG_SECONDS = 120
_NUMBERS = (0, 1, 2, 3, -1, -2, -233, 127, 255, 1000, 65536, 2**31 - 1, -(2**31))
_WORDS = (b"", b"nan", b"inf", b"1e39", b"0.5", b"x", b"99999999999999999999")


def damage(content, rng):
    if rng.random() < 0.15:
        return content[: rng.randrange(len(content))]
    content = bytearray(content)
    for _ in range(rng.choice((1, 1, 1, 2, 4))):
        change = _change_text if content.isascii() and rng.random() < 0.8 else _change_bytes
        change(content, rng)
    return bytes(content)


def _change_text(content, rng):
    if rng.random() < 0.2:
        lines = content.split(b"\n")
        lines[rng.randrange(len(lines))] = rng.choice(lines)
        content[:] = b"\n".join(lines)
    elif numbers := [match.span() for match in re.finditer(rb"-?\b\d[\d.]*", content)]:
        start, stop = rng.choice(numbers)
        content[start:stop] = rng.choice([*_WORDS, *(b"%d" % n for n in _NUMBERS)])


def _change_bytes(content, rng):
    """In a large file, structure is near either end and the rest is weights."""
    reach = min(len(content), rng.choice((1 << 12, 1 << 15, len(content))))
    at = rng.choice((rng.randrange(reach), len(content) - 1 - rng.randrange(reach)))
    match rng.randrange(4):
        case 0:
            content[at] ^= 1 << rng.randrange(8)
        case 1:
            content[at] = rng.randrange(256)
        case 2:
            content[at] = rng.randrange(8)
        case 3:
            at -= at % 4
            content[at : at + 4] = rng.choice(_NUMBERS).to_bytes(4, "little", signed=True)


def attempt(path, weights):
    try:
        model = convlet.load(path, weights=weights, threads=1)
        model.run(np.ones(model.input_shape, model.input_dtype))
    except convlet.ConvletError:
        return "refused"
    return "ran"


def main(rounds, seed, target, path, weights=None):
    original, outcomes = Path(target).read_bytes(), Counter()
    assert attempt(path, weights) == "ran"
    for number in range(int(rounds)):
        print(number, file=sys.stderr)
        Path(target).unlink()  # a new file, as a download would be
        Path(target).write_bytes(damage(original, random.Random(f"{seed} {number}")))
        faulthandler.dump_traceback_later(HANG_SECONDS, exit=True)
        outcomes[attempt(path, weights)] += 1
    # Not getrusage, whose peak starts at that of the parent process.
    peak = 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])
    print(json.dumps({**outcomes, "peak_bytes": peak}))


if __name__ == "__main__":
    faulthandler.enable()
    main(*sys.argv[1:])
