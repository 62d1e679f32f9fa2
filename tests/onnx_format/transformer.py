"""A small vision transformer as PyTorch exports one, with nothing but onnx and NumPy.

Its sizes are odd on purpose: 17 tokens, and 3 heads, by default of width 6.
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


def write(path, head_width=6, seed=0):
    random, width = np.random.default_rng(seed), 3 * head_width
    shapes = {
        "embed": (width, 3, 4, 4),
        "first": (1, 1, width),
        "places": (1, 17, width),
        "gain": (width,),
        "shift": (width,),
        "qkv": (width, 3 * width),
        "qkv_bias": (3 * width,),
        "out": (width, width),
        "up": (width, 2 * width + 4),
        "down": (2 * width + 4, width),
        "head": (width, 10),
    }
    divisor = 3 * (head_width / 6) ** 0.5  # keeps a wider model's activations in the same range
    constants = {n: random.standard_normal(s, np.float32) / divisor for n, s in shapes.items()}
    constants |= {"by_channel": [1, width, -1], "by_head": [1, 17, 3, 3, head_width]}
    constants["by_token"] = [1, 17, width]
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
