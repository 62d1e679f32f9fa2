"""Attention in its many spellings: the answer is ONNX Runtime's, and no copy is left over."""

import numpy as np
import pytest

from convlet import ConvletError, formats
from convlet.formats.onnx.writer import write
from convlet.graph import reference
from convlet.passes import optimize, simplify
from convlet.passes.moves import is_slice
from tests.data import assert_close
from tests.onnx_format import transformer
from tests.onnx_format.helpers import noise, ours, peer, save

# Two windows of 5 tokens, each with 3 heads of width 4.
SHAPE = (2, 5, 12)
CONSTANTS = {
    **{f"w{name}": noise(12, 12, seed=seed) / 3 for seed, name in enumerate("qkv")},
    "all": noise(12, 36) / 3,
    "narrow": noise(12, 4),
    "row": noise(12),
    "long": noise(36),
    "windows": [2, 5, 12],
    "heads": [2, 5, 3, 4],
    "merged": [6, 5, 4],
    "apart": [2, 3, 5, 4],
    "mixed": [2, 5, 3, 12],
    "thirds": [4, 4, 4],
    "five": [1, 2, 3, 5, 5],
    "four": [2, 3, 5, 5],
    "half": 0.5,
    "two": 2.0,
    "zero": 0.0,
    "low": -1e9,
    "never": -np.inf,
    "second": [1],
    "by_head": noise(3, 5, 5),
    "by_window": noise(1, 2, 1, 5, 5),
    "by_key": noise(5),
    "later": ~np.tri(5, dtype=bool),
    "earlier": np.tri(5, k=-1, dtype=bool),
    "wide": noise(12, 5),
    "cube": noise(12, 3, 4) / 3,
}
PROJECT = "t = Reshape(x, windows) pq = MatMul(t, wq) pk = MatMul(t, wk) pv = MatMul(t, wv) "
SPLIT = PROJECT + " ".join(
    f"r{n} = Reshape(p{n}, heads) {n} = Transpose<perm=[0, 2, 1, 3]>(r{n}) " for n in "qkv"
)
SCORES = SPLIT + "kt = Transpose<perm=[0, 1, 3, 2]>(k) s = MatMul(q, kt) "
JOIN = " j = Transpose<perm=[0, 2, 1, 3]>(o) y = Reshape(j, windows)"
WEIGH = " w = Softmax(m) o = MatMul(w, v)" + JOIN
GUARD = " u = Softmax(m) n = IsNaN(u) w = Where(n, zero, u) o = MatMul(w, v)" + JOIN
FUSED = ["conv", "attention"]

SPELLINGS = {
    "divided": (SCORES + "m = Div(s, two)" + WEIGH, FUSED),
    "biases": (
        SCORES + "a = Add(by_head, s) h = Mul(half, a) f = Reshape(h, five) b = Add(f, by_window)"
        " g = Reshape(b, four) m = Add(g, by_key)" + WEIGH,
        FUSED,
    ),
    "filled mask": (SCORES + "m = Where(later, low, s)" + WEIGH, FUSED),
    "a wholly masked row": (SCORES + "m = Where(earlier, s, never)" + GUARD, FUSED),
    "computed bias": (
        SCORES + "c = MatMul(t, wide) b = Unsqueeze(c, second) m = Add(s, b)" + WEIGH,
        ["conv", "conv", "attention"],
    ),
    "transposed scores": (
        SPLIT + "qt = Transpose<perm=[0, 1, 3, 2]>(q) s = MatMul(k, qt) h = Mul(s, half)"
        " m = Transpose<perm=[0, 1, 3, 2]>(h)" + WEIGH,
        FUSED,
    ),
    "transposed output": (
        SCORES + "w = Softmax(s) wt = Transpose<perm=[0, 1, 3, 2]>(w)"
        " vt = Transpose<perm=[0, 1, 3, 2]>(v) ot = MatMul(vt, wt)"
        " o = Transpose<perm=[0, 1, 3, 2]>(ot)" + JOIN,
        FUSED,
    ),
    "heads in the batch": (
        SPLIT + "a = Reshape(q, merged) b = Reshape(k, merged) c = Reshape(v, merged)"
        " h = Mul(a, half) bt = Transpose<perm=[0, 2, 1]>(b) s = MatMul(h, bt) w = Softmax(s)"
        " d = MatMul(w, c) o = Reshape(d, apart)" + JOIN,
        FUSED,
    ),
    "interleaved": (
        "t = Reshape(x, windows) p = MatMul(t, all) r = Reshape(p, mixed)"
        " h = Transpose<perm=[0, 2, 1, 3]>(r) q, k, v = Split<axis=3>(h, thirds)"
        " kt = Transpose<perm=[0, 1, 3, 2]>(k) m = MatMul(q, kt)" + WEIGH,
        FUSED,
    ),
    "one key for all heads": (
        SPLIT + "a = MatMul(t, narrow) b = Unsqueeze(a, second)"
        " bt = Transpose<perm=[0, 1, 3, 2]>(b) s = MatMul(q, bt) w = Softmax(s) o = MatMul(w, b)"
        + JOIN,
        ["conv", "conv", "attention"],
    ),
    "einsum": (
        PROJECT + 'q = Einsum<equation="abc,cde->abde">(t, cube) k = Reshape(pk, heads)'
        ' v = Reshape(pv, heads) s = Einsum<equation="aecd,abcd->acbe">(k, q) w = Softmax(s)'
        ' j = Einsum<equation="acbe,aecd->abcd">(w, v) y = Reshape(j, windows)',
        FUSED,
    ),
    "the standard's": (
        PROJECT + "y = Attention<q_num_heads=3, kv_num_heads=3, is_causal=1>(pq, pk, pv)",
        FUSED,
    ),
    "ONNX Runtime's": (
        "t = Reshape(x, windows) y = com.microsoft.Attention<num_heads=3>(t, all, long)",
        FUSED,
    ),
    "ONNX Runtime's, projected": (
        PROJECT + "y = com.microsoft.MultiHeadAttention<num_heads=3>(pq, pk, pv, long)",
        FUSED,
    ),
    "weights that are read twice": (
        SCORES + "w = Softmax(s) a = MatMul(w, v) b = MatMul(w, k) o = Add(a, b)" + JOIN,
        None,
    ),
    "a softmax over the queries": (SCORES + "w = Softmax<axis=2>(s) o = MatMul(w, v)" + JOIN, None),
    "a product with a mask": (SCORES + "m = Where(later, two, s)" + WEIGH, None),
    "a negative scale": (SCORES + "m = Neg(s)" + WEIGH, None),
}


def work(graph):
    return [node.kind for node in graph.nodes if node.kind != "reshape" and not is_slice(node)]


@pytest.mark.parametrize("name", SPELLINGS)
def test_spelling(name, tmp_path):
    (body, kinds), x = SPELLINGS[name], noise(1, 10, 12)
    path = save(tmp_path / "m.onnx", "float[1, 10, 12]", body, 23, **CONSTANTS)
    graph, expected = optimize(formats.read(path)), peer(path, x)[0]
    assert_close(reference.run(graph, x)[0], expected, 1e-5)
    assert kinds is None or work(graph) == kinds
    assert_close(ours(path, x), expected, 1e-5)


def test_a_declared_batch_becomes_any_batch(tmp_path):
    body = SPELLINGS["heads in the batch"][0]
    path, x = save(tmp_path / "m.onnx", "float[2, 5, 12]", body, **CONSTANTS), noise(*SHAPE)
    assert_close(ours(path, x[1:]), peer(path, x)[0][1:])


def test_is_nan_is_only_for_the_guard(tmp_path):
    path = save(tmp_path / "m.onnx", "float[1, 4]", "n = IsNaN(x) y = Where(n, zero, x)", zero=0.0)
    with pytest.raises(ConvletError, match="only to zero the weights of attention"):
        formats.read(path)


def test_a_transformer_is_written_and_read_back(tmp_path):
    path, x = transformer.write(tmp_path / "m.onnx"), noise(*transformer.SHAPE)
    block = ["layer_norm", "conv", "attention", "conv", "layer_norm", "conv", "conv"]
    assert work(optimize(formats.read(path)))[4:11] == block
    for prepare in (simplify, optimize):
        write(prepare(formats.read(path)), written := tmp_path / f"{prepare.__name__}.onnx")
        assert_close(peer(written, x)[0], peer(path, x)[0])
        assert work(optimize(formats.read(written))).count("attention") == 2


def test_attention_keeps_its_name_however_often_it_is_written(tmp_path):
    path, names = transformer.write(tmp_path / "m.onnx"), []
    for turn in range(3):
        graph = simplify(formats.read(path))
        names.append([node.name for node in graph.nodes if node.kind == "attention"])
        write(graph, path := tmp_path / f"{turn}.onnx")
    assert len(names[0]) == 2
    assert names[0] == names[1] == names[2]
