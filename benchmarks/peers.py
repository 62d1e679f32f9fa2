"""Times Convlet in turns with other runtimes, its peers, and writes the tables.

Peer           Takes                                         Is timed
ONNX Runtime   ONNX                                          At its defaults, which are float32
OpenVINO       ONNX and TFLite                               At its defaults, and held to float32
ncnn           Float ONNX, converted by pnnx                 At its defaults, and held to float32
LiteRT         TFLite, and convolutional float ONNX,         At its defaults, which are float32
               converted by benchmarks/onnx_to_tflite.py

A peer that cannot run a float model, or gives another answer, is left out and named under the
tables. Models and their conversions are kept in build/benchmarks. Without the test data, the models
are six float architectures that are built in code, and two of them in 8 bits.
"""

import argparse
import os
import sys
import tempfile
from pathlib import Path

import numpy as np

import convlet
from benchmarks import boards, engines, models, report
from benchmarks.armcount.prediction import TIMINGS
from benchmarks.timing import in_turns
from convlet.system.cores import usable_cores

# A float engine is not timed if it is further than this from Convlet's exact answer.
F32_TOLERANCE, DEFAULT_TOLERANCE = 1e-3, 0.1
SPINNING_SECONDS = 0.25  # the pause between turns, while the peers' idle threads still spin


def compare(name: str, threads: int, turns: int, seconds: float) -> report.Result:
    path = models.path(name)
    quantized = models.is_quantized(path)
    group = "attention" if name in models.ATTENTION else "int8" if quantized else "float"
    result = report.Result(name, group, threads)
    try:
        model = convlet.load(path, threads=threads)
    except convlet.ConvletError as error:
        result.notes.append(f"Convlet did not run {name}: {error}")
        return result
    x = models.noise(model.input_shape, model.input_dtype)
    exact, runs = model.run(x).astype(np.float64).ravel(), {}
    for engine in engines.able_to_run(path, quantized):
        try:
            run = engines.ENGINES[engine](path, x, threads)
            difference = np.abs(np.ravel(run()) - exact).max() / np.abs(exact).max()
        except Exception as error:
            result.notes.append(f"{engine} did not run {name}: {' '.join(str(error).split())}")
            continue
        tolerance = F32_TOLERANCE if engine in engines.F32_PEERS else DEFAULT_TOLERANCE
        if quantized or difference <= tolerance:
            runs[engine] = run
        else:
            result.notes.append(f"{engine} is left out of {name}: it is off by {difference:.1e}")
    result.seconds = in_turns(runs, turns, seconds, SPINNING_SECONDS if threads > 1 else 0)
    return result


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "python -m benchmarks.peers",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("models", nargs="*", help="ONNX or TFLite files, or names from the sets")
    add("--sets", nargs="+", choices=models.SETS, help="by default float and int8")
    add("--threads", type=int, nargs="+", default=sorted({1, min(usable_cores(), 4)}))
    add("--turns", "--rounds", type=int, default=4, help="how often each engine is timed")
    add("--seconds", type=float, default=0.15, help="the length of a turn")
    add(
        "--out", type=Path, default=models.FOLDER.with_name("bench.md"), help="where the table goes"
    )
    add("--chart", type=Path, help="draw the ratios into this image file")
    add(
        "--board",
        choices=TIMINGS,
        default=boards.this_board(),
        help="compare with the times predicted for this CPU. A Pi 4 or 5 is found without it",
    )
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments()
    sets = arguments.sets or ([] if arguments.models else ["float", "int8"])
    wanted = [name for chosen in sets for name in models.SETS[chosen]]
    if missing := [name for name in wanted if not models.available(name)]:
        print(f"Left out, since there is no test data: {', '.join(missing)}", file=sys.stderr)
    if not (names := arguments.models + [name for name in wanted if name not in missing]):
        sys.exit("No model is left to time.")

    results = []
    with tempfile.TemporaryDirectory() as cache:
        os.environ["CONVLET_CACHE_DIR"] = cache  # so that no tuning results are used
        for number, name in enumerate(names, 1):
            print(f"{number} of {len(names)}: {name}", file=sys.stderr)
            for threads in arguments.threads:
                results.append(compare(name, threads, arguments.turns, arguments.seconds))
        predicted = boards.markdown(results, arguments.board) if arguments.board else ""

    method = f"the lowest median of {arguments.turns} turns of {arguments.seconds} s each"
    text = (
        report.markdown(results, f"{method}. A ratio is over the fastest of those peers")
        + predicted
    )
    arguments.out.parent.mkdir(parents=True, exist_ok=True)
    arguments.out.write_text(text)
    print(text)
    print(f"That is also in {arguments.out}.", file=sys.stderr)
    if arguments.chart:
        report.draw(results, arguments.chart)
    if any(note.startswith("Convlet") for result in results for note in result.notes):
        sys.exit("Convlet failed on a model. The notes under the tables say how.")


if __name__ == "__main__":
    main()
