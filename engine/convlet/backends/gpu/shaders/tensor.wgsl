// Copied for each tensor, with its name and its kind (floats or bytes) filled in.

fn TENSOR_steps(row: i32, quad: i32) -> vec4f {
    return from_KIND(TENSOR[row * p.TENSOR_quads + quad], p.TENSOR_zero);
}

fn TENSOR_real(row: i32, quad: i32) -> vec4f { return TENSOR_steps(row, quad) * p.TENSOR_scale; }
