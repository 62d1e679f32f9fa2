"""The graph rewrites that apply to every device."""

from collections.abc import Sequence
from difflib import get_close_matches

from convlet.errors import ConvletError
from convlet.graph import Builder, Graph, Port
from convlet.passes.activations import recognise_activations, recognise_layer_norm
from convlet.passes.attention import join_projections, recognise_attention
from convlet.passes.conversions import separate_conversions
from convlet.passes.epilogues import fuse_activations, fuse_norm_scales, fuse_residuals
from convlet.passes.folding import (
    fold_batch_norm,
    fold_constants,
    fold_padding,
    fold_prescaling,
    fold_shortcuts,
)
from convlet.passes.layout import (
    fold_permutations,
    merge_layout,
    nest_concats,
    sink_reshapes,
    sort_outputs,
    split_depth_multipliers,
)
from convlet.passes.moves import merge_moves
from convlet.passes.qdq import fuse_quantize, skip_dequantize
from convlet.passes.rewriter import each_node
from convlet.passes.rows import hoist_row_moves

FOLDING = each_node(
    fold_constants,
    skip_dequantize,
    sink_reshapes,
    merge_layout,
    recognise_activations,
    recognise_layer_norm,
    recognise_attention,
    fold_constants,
    merge_moves,
    merge_layout,
    fold_batch_norm,
    join_projections,
    fold_prescaling,
    fold_shortcuts,
    fold_padding,
    fuse_activations,
    fuse_quantize,
)
FUSING = (
    hoist_row_moves,
    *each_node(sink_reshapes, merge_layout, fold_prescaling),  # for what that brought together
    *each_node(fuse_norm_scales, fuse_residuals, fuse_activations, fold_constants, merge_layout),
    sort_outputs,
    *each_node(fold_permutations, split_depth_multipliers, nest_concats, separate_conversions),
)


def simplify(graph: Graph) -> Graph:
    """Folds what can be folded, and leaves each layer a node of its own. Consumes `graph`."""
    for step in FOLDING:
        graph = step(graph)
    return graph


def optimize(graph: Graph, wanted: Sequence[str] = ()) -> Graph:
    """Makes `graph` ready for a back end, and consumes it.

    Tensors named in `wanted` replace the outputs, as floats. No rewrite removes an output.
    """
    return fuse(simplify(_with_outputs(graph, wanted) if wanted else graph))


def fuse(graph: Graph) -> Graph:
    """The rest of `optimize`, for a graph that is simplified."""
    for step in FUSING:
        graph = step(graph)
    return graph


def _with_outputs(graph: Graph, names: Sequence[str]) -> Graph:
    builder, ports = Builder(), []
    for name in names:
        if name not in graph.named:
            similar = get_close_matches(name, graph.named, 5, 0.4) or list(graph.named)[-5:]
            raise ConvletError(
                f"The model has no tensor named {name!r}. It has {', '.join(map(repr, similar))}"
                f" among its {len(graph.named)}."
            )
        builder.layer = name
        tensor = builder.store(builder.convert(graph.named[name], None))
        ports.append(Port(name, tensor, "float32"))
    return Graph(graph.input, tuple(ports), graph.nodes + builder.nodes, {}, graph.metadata)
