"""`convlet inspect`"""

from collections import Counter
from typing import TYPE_CHECKING

from convlet_cli import options
from convlet_cli.table import print_columns

if TYPE_CHECKING:
    from convlet.backends.interface import TensorInfo
    from convlet.loading.settings import Settings


def command(
    model: options.Model,
    preset: options.Preset = None,
    labels: options.Labels = None,
    weights: options.Weights = None,
    size: options.Size = None,
    device: options.Device = None,
) -> None:
    """Show a model's input, output, sizes and steps."""
    from rich.filesize import decimal

    from convlet.backends.planfile import PlanFile
    from convlet.loading.prepare import prepare_source
    from convlet.loading.source import locate

    source = locate(model, **options.model_options(preset, labels, weights, size, device))
    prepared = prepare_source(source)
    plan, layers, settings = PlanFile.open(prepared.plan), prepared.layers, prepared.settings
    operators = Counter(layer.op for layer in layers).most_common()
    flops = sum(layer.flops for layer in layers)
    print_columns(
        ("Model", f"{prepared.id}, version {prepared.version}"),
        ("Source", source.pinned or str(source.path)),
        ("Input", _tensor(prepared.input)),
        *(("Output", _tensor(output)) for output in prepared.outputs),
        ("Scores", f"{settings.output}, activation: {settings.activation}"),
        ("Labels", _labels(settings)),
        ("Preprocess", _preprocess(settings)),
        ("Operators", ", ".join(f"{count} {op}" for op, count in operators)),
        ("Work", f"{flops / 1e6:,.1f} MFLOP in {prepared.precision}, on {plan.isa}"),
        ("Files", decimal(sum(path.stat().st_size for path in source.files()))),
        (
            "Memory",
            f"{decimal(plan.weight_bytes)} of weights, {decimal(plan.arena_bytes)} of arena",
        ),
    )
    print()
    print_columns(
        ("Layer", "Operator", "Algorithm", "Output (NHWC)", "MFLOP", "Schedule"),
        *(
            (s.name, s.op, s.algorithm, _shape(s.shape), f"{s.flops / 1e6:.2f}", s.schedule)
            for s in layers
        ),
    )


def _shape(shape: tuple[int, ...]) -> str:
    return "x".join(map(str, shape))


def _tensor(info: "TensorInfo") -> str:
    quant = f", scale {info.quant.scale:g}, zero point {info.quant.zero}" if info.quant else ""
    return f"{info.name}: {info.dtype} {_shape(info.shape)}{quant}"


def _labels(settings: "Settings") -> str:
    if not (names := settings.labels):
        return settings.no_labels
    return f"{len(names)}, from {names[0]!r} to {names[-1]!r}"


def _preprocess(settings: "Settings") -> str:
    if not (steps := settings.preprocess):
        return settings.no_preprocess
    geometry = "stretch" if steps.resize == "stretch" else f"short side {steps.resize}, centre crop"
    values = f"mean {steps.mean}, std {steps.std}" if steps.mean else "raw pixels"
    return f"{geometry} to {_shape(steps.size)}, {steps.interpolation}, {steps.channels}, {values}"
