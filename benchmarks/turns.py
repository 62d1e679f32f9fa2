"""Times two files of one network in turns, such as a Keras model and its TFLite conversion.

python -m benchmarks.turns model.keras model.tflite [MORE PAIRS]
"""

import statistics
import sys
import time

import numpy as np

import convlet

TURNS = 300


def medians(paths: tuple[str, str]) -> list[float]:
    """Seconds for one image on one core."""
    models = [convlet.load(path, threads=1) for path in paths]
    x = np.random.default_rng(0).uniform(0, 255, models[0].input_shape).astype(np.float32)
    times: list[list[float]] = [[], []]
    for _ in range(TURNS):
        for model, seconds in zip(models, times, strict=True):
            start = time.perf_counter()
            model.run(x)
            seconds.append(time.perf_counter() - start)
    return [statistics.median(seconds) for seconds in times]


if __name__ == "__main__":
    for pair in zip(sys.argv[1::2], sys.argv[2::2], strict=True):
        first, second = medians(pair)
        print(f"{pair[0]}: {first * 1e3:.3f} ms, {first / second:.2f} times that of {pair[1]}")
