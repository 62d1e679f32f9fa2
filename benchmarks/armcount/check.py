"""Fails if the modelled cycles of a few small models have grown past those in cycles.json."""

import argparse
import json
import sys
from pathlib import Path

from benchmarks.armcount.cases import Case, count_all
from benchmarks.armcount.tables import PI_4, PI_5
from benchmarks.timing import print_header, print_row

RECORD = Path(__file__).with_name("cycles.json")
MARGIN = 0.02  # for the Python around the kernels, which changes with its packages

# Built in code, so that every clone has the same.
FLOAT = ("mobilenet_v2@96", "mobilenet_v3_small@128", "squeezenet1_1@96")
INT8 = ("mobilenet_v2@96_qdq", "squeezenet1_1@96_qdq")
RUNS = {"convlet": FLOAT + INT8, "convlet-fast": FLOAT}
CASES = [
    Case(cpu, engine, model)
    for cpu in (PI_5, PI_4)
    for engine, models in RUNS.items()
    for model in models
]


def verdict(now: int, recorded: int | None) -> str | None:
    if recorded is None:
        return "NOT RECORDED"
    return "GREW" if now > recorded * (1 + MARGIN) else None


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.armcount.check", description=__doc__)
    parser.add_argument("--update", action="store_true", help="record today's cycles")
    arguments = parser.parse_args()

    record, cycles = json.loads(RECORD.read_text()), {}
    print_header("Case", "Modelled cycles", "Over the record", "")
    for case, count in count_all(CASES):
        cycles[str(case)], recorded = count.cycles, record.get(str(case))
        ratio = f"{count.cycles / recorded:.3f}" if recorded else ""
        print_row(case, count.cycles, ratio, verdict(count.cycles, recorded) or "ok")
    if arguments.update:
        RECORD.write_text(json.dumps(cycles, indent=2) + "\n")
    elif any(verdict(now, record.get(case)) for case, now in cycles.items()):
        sys.exit(f"If that is intended, run: {parser.prog} --update")


if __name__ == "__main__":
    main()
