"""A small vision transformer as PyTorch exports one, with nothing but onnx and NumPy.

Its sizes are odd on purpose: 17 tokens, and 3 heads of width 6.
"""

import numpy as np
import onnx
import onnx.parser
from onnx import numpy_helper

SHAPE = (1, 3, 16, 16)

_START = """
    patches = Conv<strides=[4, 4]>(x, embed) flat = Reshape(patches, by_channel)
    tokens = Transpose<perm=[0, 2, 1]>(flat) all = Concat<axis=1>(first, tokens)
    x0 = Add(all, places)"""
_BLOCK = """
    n# = LayerNormalization(x#, gain, shift) p# = MatMul(n#, qkv) b# = Add(p#, qkv_bias)
    r# = Reshape(b#, by_head) t# = Transpose<perm=[2, 0, 3, 1, 4]>(r#)
    q# = Gather(t#, zero) k# = Gather(t#, one) v# = Gather(t#, two)
    kt# = Transpose<perm=[0, 1, 3, 2]>(k#) qs# = Mul(q#, root) ks# = Mul(kt#, root)
    s# = MatMul(qs#, ks#) m# = Add(s#, mask) w# = Softmax(m#)
    nan# = IsNaN(w#) g# = Where(nan#, nothing, w#) o# = MatMul(g#, v#)
    j# = Transpose<perm=[0, 2, 1, 3]>(o#) c# = Reshape(j#, by_token)
    a# = MatMul(c#, out) l# = Mul(a#, gain) y# = Add(x#, l#)
    z# = LayerNormalization(y#, gain, shift) u# = MatMul(z#, up) e# = Gelu(u#)
    d# = MatMul(e#, down) x@ = Add(y#, d#)"""
_END = "last = LayerNormalization(x2, gain, shift) f = Gather<axis=1>(last, zero) y = Gemm(f, head)"


def write(path):
    random = np.random.default_rng(0)
    shapes = {
        "embed": (18, 3, 4, 4),
        "first": (1, 1, 18),
        "places": (1, 17, 18),
        "gain": (18,),
        "shift": (18,),
        "qkv": (18, 54),
        "qkv_bias": (54,),
        "out": (18, 18),
        "up": (18, 40),
        "down": (40, 18),
        "head": (18, 10),
    }
    constants = {name: random.standard_normal(s, np.float32) / 3 for name, s in shapes.items()}
    constants |= {"by_channel": [1, 18, -1], "by_head": [1, 17, 3, 3, 6], "by_token": [1, 17, 18]}
    constants |= {"zero": 0, "one": 1, "two": 2, "nothing": np.float32(0), "root": np.float32(1.4)}
    constants["mask"] = np.where(random.random((17, 17)) < 0.3, -np.inf, 0).astype(np.float32)
    constants["mask"][5] = -np.inf
    blocks = "".join(_BLOCK.replace("#", str(i)).replace("@", str(i + 1)) for i in range(2))
    model = onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["": 20]> vit (float{list(SHAPE)} x) => (float[1, 10] y)'
        f"{{ {_START} {blocks} {_END} }}"
    )
    model.graph.initializer.extend(
        numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()
    )
    onnx.save(model, path)
    return path
