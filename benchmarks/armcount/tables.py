"""Prints Convlet's modelled cycles beside ncnn's in floats, and beside LiteRT's in 8 bits."""

import argparse
from statistics import geometric_mean

from benchmarks.armcount.cases import Case, Count, count_all
from benchmarks.timing import print_header, print_row

PI_5, PI_4 = "cortex-a76", "cortex-a72"
FLOAT = ("mobilenet_v2", "mobilenet_v3_small", "efficientnet_b0", "squeezenet1_1", "resnet18")
INT8 = ("tf2_mobilenet_v2_1.0_224_ptq", "vww_96_int8", "pretrainedResnet_quant")
# Large Winograd tiles trade arithmetic for memory traffic, which is free in this model.
NOT_IN_MEANS = ("resnet18",)


def cell(count: Count) -> str:
    return f"{count.cycles / 1e6:.2f} ({count.instructions / 1e6:.1f})"


def float_table(names: list[str], with_fast: bool) -> None:
    fast_engine = "convlet-fast" if with_fast else "convlet"
    engines = (fast_engine, "ncnn", "convlet", "ncnn-f32")
    counts = dict(count_all(Case(PI_5, engine, name) for name in names for engine in engines))
    ours = '"fast"' if with_fast else '"exact"'
    print_header(
        "Pi 5's core, float",
        *(f"Convlet {ours}", "ncnn, default", "Ratio"),
        *('Convlet "exact"', "ncnn, f32", "Ratio", "Ratio of instructions"),
        *(f'MB of plan, {ours} / "exact"', f"Error, {ours} / ncnn's default"),
    )
    counted = []
    for name in names:
        fast, default, exact, f32 = (counts[Case(PI_5, engine, name)] for engine in engines)
        ratios = (
            fast.cycles / default.cycles,
            exact.cycles / f32.cycles,
            exact.instructions / f32.instructions,
        )
        if name not in NOT_IN_MEANS:
            counted.append(ratios)
        print_row(
            name + " (not in the mean)" * (name in NOT_IN_MEANS),
            *(cell(fast), cell(default), f"{ratios[0]:.2f}"),
            *(cell(exact), cell(f32), f"{ratios[1]:.2f}", f"{ratios[2]:.2f}"),
            f"{fast.weight_bytes / 1e6:.1f} / {exact.weight_bytes / 1e6:.1f}",
            f"{fast.error:.1e} / {default.error:.1e}",
        )
    if counted:
        means = [f"{geometric_mean(column):.2f}" for column in zip(*counted, strict=True)]
        print_row("Geometric mean", "", "", means[0], "", "", *means[1:], "", "")


def int8_table(names: list[str]) -> None:
    pairs = {
        (name, cpu): (Case(cpu, "convlet", name), Case(cpu, "litert", name))
        for name in names
        for cpu in (PI_5, PI_4)
    }
    counts = dict(count_all(case for pair in pairs.values() for case in pair))
    print_header("int8", "Pi 5: Convlet", "LiteRT", "Ratio", "Pi 4: Convlet", "LiteRT", "Ratio")
    ratios: dict[str, list[float]] = {PI_5: [], PI_4: []}
    for name in names:
        cells = []
        for cpu, found in ratios.items():
            ours, theirs = (counts[case] for case in pairs[name, cpu])
            found.append(ours.cycles / theirs.cycles)
            cells += [cell(ours), cell(theirs), f"{found[-1]:.2f}"]
        print_row(name, *cells)
    pi_5, pi_4 = (f"{geometric_mean(found):.2f}" for found in ratios.values())
    print_row("Geometric mean", "", "", pi_5, "", "", pi_4)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.armcount.tables", description=__doc__)
    parser.add_argument("--float", nargs="*", default=list(FLOAT), help="ONNX models, or none")
    parser.add_argument("--int8", nargs="*", default=list(INT8), help="TFLite models, or none")
    parser.add_argument("--no-fast", action="store_true", help='count only "exact"')
    arguments = parser.parse_args()

    print("Millions of modelled cycles, and in brackets of instructions.")
    if arguments.float:
        print()
        float_table(arguments.float, not arguments.no_fast)
    if arguments.int8:
        print()
        int8_table(arguments.int8)


if __name__ == "__main__":
    main()
