"""Counts the arm64 instructions and bytes of one inference under qemu, and predicts its time.

CPU is cortex-a76 (Raspberry Pi 5) or cortex-a72 (Pi 4). ENGINE is convlet, convlet-fast, ncnn (its
defaults), ncnn-f32 or litert. MODEL is a file, or a name from benchmarks.models. ncnn takes a
.param file, or an ONNX file for 224 x 224 pixels, which is converted for it.

Prints a JSON line for each case, and leaves its input and output in build/arm64.
"""

import argparse
import json

from benchmarks.armcount.cases import Case, count_all
from benchmarks.armcount.prediction import TIMINGS


def main() -> None:
    parser = argparse.ArgumentParser(
        "python -m benchmarks.armcount",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("cases", nargs="+", type=Case.parse, metavar="CPU:ENGINE:MODEL")
    parser.add_argument("--profile", action="store_true", help="show where the cycles go")
    parser.add_argument("--blocks", type=int, default=3, help="how many a profile disassembles")
    arguments = parser.parse_args()

    for case, count in count_all(arguments.cases, arguments.blocks if arguments.profile else None):
        figures = {
            "case": str(case),
            "million_instructions": round(count.instructions / 1e6, 3),
            "million_cycles": round(count.cycles / 1e6, 3),
            "weight_bytes": count.weight_bytes,
            "error": count.error and float(f"{count.error:.2g}"),
            "mix": count.mix,
        }
        if timing := TIMINGS.get(case.cpu):
            times = timing.predict(count.work)._asdict()
            figures["mb_past_cache"] = round(count.past_cache / 1e6, 2)
            figures["mb_past_share"] = round(count.past_share / 1e6, 2)
            figures["predicted_ms"] = {name: round(ms, 2) for name, ms in times.items()}
        print(json.dumps(figures), flush=True)
        if count.profile:
            print(count.profile, end="\n\n", flush=True)


if __name__ == "__main__":
    main()
