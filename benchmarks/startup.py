"""Times a new process from `load` to its first result, with a cached plan, beside ONNX Runtime."""

import statistics
import subprocess
import sys

from benchmarks import models
from convlet.loading.prepare import prepare

# Each imports its package before the clock starts.
_SCRIPT = """
import sys, time, numpy
{}
x, start = numpy.ones({}, numpy.float32), time.perf_counter()
{}
print(time.perf_counter() - start)
"""
_PROGRAMS = {
    "Convlet": ("from convlet import load", "load(sys.argv[1]).run(x)"),
    "ONNX Runtime": (
        "from onnxruntime import InferenceSession",
        "s = InferenceSession(sys.argv[1]); s.run(None, {s.get_inputs()[0].name: x})",
    ),
}


def main() -> None:
    path = models.path(sys.argv[1] if sys.argv[1:] else "resnet50")
    plan = prepare(path).plan
    times: dict[str, list[float]] = {name: [] for name in _PROGRAMS}
    for _ in range(7):
        for name, (imports, work) in _PROGRAMS.items():
            script = _SCRIPT.format(imports, plan.input.shape, work)
            times[name].append(float(subprocess.check_output([sys.executable, "-c", script, path])))
    ours, theirs = (1e3 * statistics.median(each) for each in times.values())
    print(f"Convlet {ours:.0f} ms, ONNX Runtime {theirs:.0f} ms, ratio {ours / theirs:.2f}")
    print(f"Arena {plan.arena_bytes / 1e6:.1f} MB, weights {plan.weight_bytes / 1e6:.0f} MB")


if __name__ == "__main__":
    main()
