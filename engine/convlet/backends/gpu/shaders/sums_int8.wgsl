// A convolution's arithmetic in 8-bit integers, with exact sums. Inputs count less 128, which the
// bias makes up for. `Weights` takes four inputs to four outputs, with a word for each output.

alias Quad = u32;
alias Weights = vec4u;
struct Sum { products: vec4i, inputs: i32 }

fn fetch(index: i32) -> Quad { return x[index] ^ 0x80808080u; }
fn blank() -> Quad { return (u32(p.x_zero) * 0x01010101u) ^ 0x80808080u; }

fn multiply_add(sum: Sum, block: Weights, quad: Quad) -> Sum {
    let products = vec4i(dot4I8Packed(block.x, quad), dot4I8Packed(block.y, quad),
                         dot4I8Packed(block.z, quad), dot4I8Packed(block.w, quad));
    return joined(sum, Sum(products, select(0, dot4I8Packed(0x01010101u, quad), ZERO_POINTS)));
}

fn joined(a: Sum, b: Sum) -> Sum { return Sum(a.products + b.products, a.inputs + b.inputs); }

fn biased(sum: Sum, quad: i32) -> vec4f {
    let total = sum.products + header[quad] - sum.inputs * header[2 * p.out_quads + quad];
    return vec4f(total) * bitcast<vec4f>(header[p.out_quads + quad]);
}
