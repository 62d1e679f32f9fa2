"""Fails if the modelled cycles or bytes of a few small models have grown past cycles.json's."""

import argparse
import json
import sys
from pathlib import Path

from benchmarks.armcount.cases import Case, count_all
from benchmarks.armcount.prediction import PI_4, PI_5, Work
from benchmarks.timing import print_header, print_row

RECORD = Path(__file__).with_name("cycles.json")
# Counts vary a little with the Python packages around the kernels, and with memory addresses.
MARGINS = {"cycles": 0.02, "past_cache": 0.05, "past_share": 0.05}

# Built in code, so that every clone has the same.
FLOAT = ("mobilenet_v2@96", "mobilenet_v3_small@128", "squeezenet1_1@96")
INT8 = ("mobilenet_v2@96_qdq", "squeezenet1_1@96_qdq")
RUNS = {"convlet": FLOAT + INT8, "convlet-fast": FLOAT}
CASES = [
    *(
        Case(cpu, engine, model)
        for cpu in (PI_5, PI_4)
        for engine, models in RUNS.items()
        for model in models
    ),
    # ResNet-18 is here because its weights outgrow the caches.
    Case(PI_5, "convlet-fast", "resnet18@96"),
    Case(PI_4, "convlet", "resnet18@96"),
]


def verdict(now: Work, recorded: dict[str, int] | None) -> str | None:
    if recorded is None:
        return "NOT RECORDED"
    grew = (getattr(now, name) > recorded[name] * (1 + margin) for name, margin in MARGINS.items())
    return "GREW" if any(grew) else None


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.armcount.check", description=__doc__)
    parser.add_argument("--update", action="store_true", help="record the new counts")
    arguments = parser.parse_args()

    record, counted = json.loads(RECORD.read_text()), {}
    print("In brackets, each count over its record.\n")
    print_header("Case", "Modelled cycles", "Bytes past the cache", "Past a core's share", "")
    for case, count in count_all(CASES):
        counted[str(case)], recorded = count.work, record.get(str(case))
        cells = (
            f"{now} ({now / recorded[name]:.3f})" if recorded else now
            for name, now in count.work._asdict().items()
        )
        print_row(case, *cells, verdict(count.work, recorded) or "ok")
    if arguments.update:
        lines = (f'  "{case}": {json.dumps(work._asdict())}' for case, work in counted.items())
        RECORD.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    elif any(verdict(now, record.get(case)) for case, now in counted.items()):
        sys.exit(f"If that is intended, run: {parser.prog} --update")


if __name__ == "__main__":
    main()
