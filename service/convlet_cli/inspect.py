"""`convlet inspect`"""

from collections import Counter
from typing import TYPE_CHECKING

from convlet.loading.options import LoadOptions
from convlet_cli import options
from convlet_cli.terminal import print_columns

if TYPE_CHECKING:
    from convlet.backends.interface import TensorInfo
    from convlet.loading.info import Recipe


@options.with_load_flags()
def command(
    model: options.Model,
    *,
    load_options: LoadOptions,
) -> None:
    """Show a model's input, output, sizes and steps."""
    from rich.filesize import decimal

    from convlet.loading.prepare import prepare_source
    from convlet.loading.source import locate

    source = locate(model, load_options)
    prepared = prepare_source(source)
    plan, layers, recipe = prepared.plan, prepared.layers, prepared.recipe
    operators = Counter(layer.op for layer in layers).most_common()
    flops = sum(layer.flops for layer in layers)
    made = [f"{key}: {value}" for key, value in prepared.made.items()]
    print_columns(
        ("Model", f"{prepared.id}, version {prepared.version}"),
        ("Source", source.pinned or str(source.path)),
        *([("Made", ", ".join(made))] if made else []),
        ("Input", _tensor(prepared.input)),
        *(("Output", _tensor(output)) for output in prepared.outputs),
        ("Scores", f"{recipe.output}, activation: {recipe.activation}"),
        ("Labels", _labels(recipe)),
        ("Preprocess", _preprocess(recipe)),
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


def _labels(recipe: "Recipe") -> str:
    if not (names := recipe.labels):
        return recipe.no_labels
    return f"{len(names)}, from {names[0]!r} to {names[-1]!r}"


def _preprocess(recipe: "Recipe") -> str:
    if not (steps := recipe.preprocess):
        return recipe.no_preprocess
    geometry = str(steps.resize)
    if steps.crops:
        frame = f" of {_shape(steps.crop_frame)}" if steps.crop_frame else ""
        geometry = f"region {steps.crops[0]}{frame}, {geometry if geometry.isalpha() else 'fill'}"
    elif steps.squash:
        geometry = f"stretch to {_shape(steps.squash)}, centre crop"
    elif isinstance(steps.resize, int):
        geometry = f"short side {steps.resize}, centre crop"
    elif isinstance(steps.resize, tuple):
        geometry = f"cover {_shape(steps.resize)}, centre crop"
    values = f"mean {steps.mean}, std {steps.std}" if steps.mean else "raw pixels"
    return f"{geometry} to {_shape(steps.size)}, {steps.interpolation}, {steps.channels}, {values}"
