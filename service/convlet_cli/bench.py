"""`convlet bench`"""

import json
import time
from pathlib import Path
from typing import Annotated, Any

import typer

from convlet.loading.options import LoadOptions
from convlet_cli import options
from convlet_cli.terminal import print_columns, print_lines

_WARM_UP_SECONDS, _SECONDS, _LEAST_RUNS = 0.3, 2.0, 5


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
    """Measure a model's latency, and each layer's time and share of this CPU's peak."""
    from convlet.system.cores import usable_cores

    threads = threads or usable_cores()
    report = _measure(model, threads, load_options)
    if trace:
        trace.write_text(json.dumps(_trace(report)))
    if as_json:
        print(json.dumps(report))
    else:
        _print(report)


def _measure(model: str, threads: int, load_options: LoadOptions) -> dict[str, Any]:
    import numpy as np

    from convlet.backends.cpu.tuning.measure import noise, peak_flops
    from convlet.loading.prepare import prepare
    from convlet.loading.runner import Runner
    from convlet.system import native

    prepared = prepare(model, load_options)
    runner, x = Runner(prepared), noise(prepared.input)
    for seconds in (_WARM_UP_SECONDS, _SECONDS):
        runs, latencies, end = [], list[float](), time.perf_counter() + seconds
        while (start := time.perf_counter()) < end or len(latencies) < _LEAST_RUNS:
            runs.append(runner.run(x, threads).layer_seconds)
            latencies.append(time.perf_counter() - start)
    peaks = {} if runner.adapter else {k: threads * v for k, v in peak_flops().items()}
    layers = [
        {
            "name": layer.name,
            "op": layer.op,
            "algorithm": layer.algorithm,
            "schedule": layer.schedule,
            "precision": layer.precision,
            "ms": 1e3 * seconds,
            "gflops": layer.flops / seconds / 1e9,
            "share_of_peak": 2 * layer.multiplies / seconds / peaks[layer.precision]
            if peaks
            else None,
        }
        for layer, median in zip(prepared.layers, np.median(runs, axis=0).tolist(), strict=False)
        for seconds in [max(median, 1e-9)]
    ]
    quantiles = (1e3 * np.quantile(latencies, (0, 0.5, 0.9))).tolist()
    return {
        "model": prepared.id,
        "isa": native.isa(),
        "threads": threads,
        "adapter": runner.adapter,
        "runs": len(latencies),
        "latency_ms": dict(zip(("min", "median", "p90"), quantiles, strict=True)),
        "peak_gflops": {precision: peak / 1e9 for precision, peak in peaks.items()},
        "layers": layers,
    }


def _print(report: dict[str, Any]) -> None:
    print_columns(
        ("Layer", "Operator", "Algorithm", "ms", "GFLOP/s", "Of peak", "Schedule"),
        *(
            (
                *(s["name"], s["op"], s["algorithm"], f"{s['ms']:7.3f}"),
                f"{s['gflops']:7.1f}" if s["gflops"] else "",
                f"{s['share_of_peak']:7.0%}" if s["share_of_peak"] else "",
                s["schedule"],
            )
            for s in report["layers"]
        ),
    )
    latency, peak = report["latency_ms"], report["peak_gflops"]
    where = report["adapter"] or f"{report['threads']} thread(s) of {report['isa']}"
    print_lines(
        "",
        f"{report['model']} on {where}: median {latency['median']:.2f} ms, least "
        f"{latency['min']:.2f}, 90th percentile {latency['p90']:.2f}, over {report['runs']} runs.",
    )
    if peak:
        print(
            f"Peak: {peak['f32']:.0f} GFLOP/s in f32, {peak['int8']:.0f} GOP/s in int8. GFLOP/s "
            "counts a direct convolution's work, and the share of peak what is really multiplied."
        )


def _trace(report: dict[str, Any]) -> dict[str, Any]:
    """The median run, in the Trace Event format. Fused layers appear one after the other."""
    events, start = [], 0.0
    for layer in report["layers"]:
        event = {"name": layer["name"], "cat": layer["op"], "ph": "X", "pid": 1, "tid": 1}
        events.append(event | {"ts": start, "dur": 1e3 * layer["ms"], "args": layer})
        start += 1e3 * layer["ms"]
    return {"traceEvents": events, "displayTimeUnit": "ms"}
