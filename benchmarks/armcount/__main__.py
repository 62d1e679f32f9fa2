"""Counts the arm64 instructions of one inference under qemu, and models their cycles.

CPU is cortex-a76 (Raspberry Pi 5) or cortex-a72 (Pi 4). ENGINE is convlet, convlet-fast, ncnn (its
defaults), ncnn-f32 or litert. MODEL is a file, or a name from benchmarks.models. ncnn takes models
for 224 x 224 pixels, and an ONNX file is converted for it.

Prints a JSON line for each case, and leaves its input and output in build/arm64.
"""

import argparse
import json

from benchmarks.armcount.cases import Case, count_all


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
        print(json.dumps(figures), flush=True)
        if count.profile:
            print(count.profile, end="\n\n", flush=True)


if __name__ == "__main__":
    main()
