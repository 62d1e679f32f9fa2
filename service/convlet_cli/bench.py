"""`convlet bench`"""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from convlet.loading.options import LoadOptions
from convlet_cli import options
from convlet_cli.terminal import print_columns, print_lines


@options.with_load_flags()
def command(
    model: options.Model,
    threads: options.Threads = None,
    as_json: options.Json = False,
    trace: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Write a trace for chrome://tracing or Perfetto."),
    ] = None,
    *,
    load_options: LoadOptions,
) -> None:
    """Measure a model's latency in both precisions, and each layer's time.

    The layers are those of the precision that the model would be served in.
    """
    from convlet.system.cores import usable_cores
    from convlet.tools.bench import measure

    report = measure(model, load_options, threads or usable_cores())
    if trace:
        trace.write_text(json.dumps(_trace(report)))
    if as_json:
        print(json.dumps(report))
    else:
        _print_layers(report)
        _print_totals(report)
        _print_summary(report)


def _print_layers(report: dict[str, Any]) -> None:
    """The slowest first, with each precision's time side by side."""
    times = {
        name: {layer["name"]: f"{layer['ms']:8.3f}" for layer in each["layers"]}
        for name, each in report["precisions"].items()
    }
    headings = [f"{name} ms" for name in times]
    print_columns(
        ("Layer", "Operator", *headings, "Runs in", "Algorithm", "GFLOP/s", "Of peak", "Schedule"),
        *(
            (
                *(s["name"], s["op"], *(ms.get(s["name"], "") for ms in times.values())),
                *(s["precision"], s["algorithm"], f"{s['gflops']:7.1f}" if s["gflops"] else ""),
                f"{s['share_of_peak']:7.0%}" if s["share_of_peak"] else "",
                s["schedule"],
            )
            for s in sorted(report["layers"], key=lambda layer: -layer["ms"])
        ),
    )


def _print_totals(report: dict[str, Any]) -> None:
    totals = {name: each["operators_ms"] for name, each in report["precisions"].items()}
    operators = dict.fromkeys(
        op for each in (totals[report["precision"]], *totals.values()) for op in each
    )
    print()
    print_columns(
        ("Operator", *(f"{name} ms" for name in totals)),
        *((op, *(f"{each.get(op, 0):8.3f}" for each in totals.values())) for op in operators),
    )


def _print_summary(report: dict[str, Any]) -> None:
    where = report["adapter"] or f"{report['threads']} thread(s) of {report['isa']}"
    print_lines("", f"{report['model']} on {where}:")
    for name, each in report["precisions"].items():
        latency = each["latency_ms"]
        print(
            f"  {name} ({each['arithmetic']}): median {latency['median']:.2f} ms, least "
            f"{latency['min']:.2f}, 90th percentile {latency['p90']:.2f}, over {each['runs']} runs."
        )
    if peaks := report["peak_gflops"]:
        rates = ", ".join(f"{rate:.0f} in {name}" for name, rate in peaks.items())
        print(
            f"Peak, in G operations a second: {rates}. GFLOP/s counts a direct convolution's "
            "work, and the share of peak what is really multiplied."
        )


def _trace(report: dict[str, Any]) -> dict[str, Any]:
    """The median run, in the Trace Event format. Fused layers appear one after the other."""
    events, start = [], 0.0
    for layer in report["layers"]:
        event = {"name": layer["name"], "cat": layer["op"], "ph": "X", "pid": 1, "tid": 1}
        events.append(event | {"ts": start, "dur": 1e3 * layer["ms"], "args": layer})
        start += 1e3 * layer["ms"]
    return {"traceEvents": events, "displayTimeUnit": "ms"}
