"""Counts the arm64 instructions and bytes of one inference under qemu, and predicts its time.

    python -m benchmarks.armcount cortex-a76:convlet-fast:mobilenet_v2 --profile

CPU      cortex-a76 (Raspberry Pi 5) or cortex-a72 (Pi 4).
ENGINE   convlet, convlet-fast, ncnn (at its defaults), ncnn-f32 or litert. The counts of the last
         three are cached.
MODEL    A file, or a name from benchmarks.models. mobilenet_v2@96 is built in code for 96 x 96
         pixels, and mobilenet_v2@96_qdq is the same in 8 bits. ncnn takes an ONNX file for
         224 x 224 pixels, which is converted for it, or a .param file. The .param files of its
         own benchmark need no weights.

Each case prints a JSON line: the instructions, modelled cycles, bytes moved and predicted times,
the size of the plan or of the other runtime's file, and the error. That is the largest difference
from ONNX Runtime on the host (LiteRT for a TFLite file), divided by the largest output. The case's
input and output stay in build/arm64.

benchmarks.armcount.tables prints the recorded results beside ncnn's and LiteRT's.
"""

import argparse
import json

from benchmarks import armcount
from benchmarks.armcount.cases import Case, count_all
from benchmarks.armcount.prediction import TIMINGS


def main() -> None:
    parser = argparse.ArgumentParser(
        "python -m benchmarks.armcount",
        description=__doc__,
        epilog="\n".join([str(armcount.__doc__), *map(str, TIMINGS.values())]),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("cases", nargs="+", type=Case.parse, metavar="CPU:ENGINE:MODEL")
    parser.add_argument("--profile", action="store_true", help="show each function's cycles")
    parser.add_argument("--blocks", type=int, default=3, help="hot blocks to disassemble")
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
