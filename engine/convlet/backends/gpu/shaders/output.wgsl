// Copied with the output's kind (floats or bytes) filled in.

fn put_steps(row: i32, quad: i32, steps: vec4f) {
    out[row * p.out_quads + quad] = to_KIND(select(vec4f(0), steps, in_use(quad)), p.out_zero);
}

fn put_real(row: i32, quad: i32, value: vec4f) { put_steps(row, quad, value / p.out_scale); }
