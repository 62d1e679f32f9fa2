"""Prints the predicted times of ncnn's own benchmark graphs beside those measured on real boards.

The times are from benchmark/README.md in ncnn's repository, and from an older ncnn than the one
that was counted. To count a graph again, give its .param file to `python -m benchmarks.armcount`.

Each memory rate is fitted to the ten times of its column. The predictions for the ResNets are too
slow, probably because streamed weights arrive faster than mixed traffic.
"""

from statistics import mean

from benchmarks.armcount.prediction import PI_4, PI_5, TIMINGS, Work
from benchmarks.timing import print_header, print_row

# Millions of cycles and of bytes past the whole cache; published ms on one thread and on four.
PUBLISHED = {
    PI_5: {
        "squeezenet": (21.7, 18.2, 11.77, 6.74),
        "mobilenet": (38.8, 26.8, 20.24, 9.00),
        "mobilenet_v2": (24.1, 37.3, 16.21, 10.46),
        "mobilenet_v3": (20.0, 24.8, 11.64, 7.30),
        "shufflenet_v2": (14.5, 7.5, 7.07, 3.37),
        "mnasnet": (23.7, 19.6, 12.93, 6.83),
        "efficientnet_b0": (44.6, 41.2, 24.12, 12.28),
        "googlenet": (77.1, 102.4, 48.62, 25.13),
        "resnet18": (55.3, 112.1, 29.54, 19.84),
        "resnet50": (174.3, 211.1, 89.04, 45.94),
    },
    PI_4: {
        "squeezenet": (40.6, 84.0, 73.35, 46.28),
        "mobilenet": (76.8, 128.6, 123.76, 60.74),
        "mobilenet_v2": (47.0, 156.8, 92.98, 61.63),
        "mobilenet_v3": (39.9, 108.4, 72.48, 47.08),
        "shufflenet_v2": (22.8, 33.0, 41.62, 24.37),
        "mnasnet": (47.8, 117.5, 83.60, 51.80),
        "efficientnet_b0": (86.2, 180.5, 129.45, 73.92),
        "googlenet": (137.8, 301.0, 235.38, 113.74),
        "resnet18": (106.5, 382.1, 190.80, 122.27),
        "resnet50": (341.5, 663.5, 533.15, 261.90),
    },
}


def fit_table() -> None:
    print("ncnn's own graphs, in milliseconds on one thread / on four.\n")
    titles = ((f"{TIMINGS[cpu].name}, published", "Predicted") for cpu in PUBLISHED)
    print_header("Graph", *(title for pair in titles for title in pair))
    errors: dict[str, list[tuple[float, float]]] = {cpu: [] for cpu in PUBLISHED}
    for graph in PUBLISHED[PI_5]:
        cells = []
        for cpu, graphs in PUBLISHED.items():
            cycles, moved, one, four = graphs[graph]
            times = TIMINGS[cpu].predict(Work(round(1e6 * cycles), round(1e6 * moved), 0))
            cells += [f"{one:.1f} / {four:.1f}", f"{times.one:.1f} / {times.four:.1f}"]
            errors[cpu].append((abs(times.one / one - 1), abs(times.four / four - 1)))
        print_row(graph, *cells)
    means = (
        " / ".join(f"{mean(column):.0%}" for column in zip(*found, strict=True))
        for found in errors.values()
    )
    print_row("Mean error", *(cell for text in means for cell in ("", text)))


if __name__ == "__main__":
    fit_table()
