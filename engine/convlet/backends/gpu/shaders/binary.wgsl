// Arithmetic on two tensors. An operand may repeat along rows, and along channels if it has one.

// pow() is not defined for a negative base.
fn power(base: vec4f, exponent: vec4f) -> vec4f {
    let odd = fract(exponent / 2) == vec4f(0.5);
    let magnitude = select(pow(abs(base), exponent), vec4f(1), exponent == vec4f(0));
    return select(magnitude, magnitude * sign(base), odd);
}

fn apply(u: vec4f, v: vec4f) -> vec4f {
    switch OPERATION {
        case ADD: { return u + v; }
        case SUB: { return u - v; }
        case MUL: { return u * v; }
        case DIV: { return u / v; }
        case MAX: { return max(u, v); }
        case MIN: { return min(u, v); }
        case POW: { return power(u, v); }
        default: { return select(u, u * v, u < vec4f(0)); }
    }
}

@compute @workgroup_size(64)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) local: u32) {
    let index = 64 * group_index(group) + i32(local);
    let row = index / p.out_quads;
    let quad = index % p.out_quads;
    if row >= p.rows { return; }
    let u = a_real(row / p.a_repeat % p.a_rows, quad % p.a_quads);
    let v = b_real(row / p.b_repeat % p.b_rows, quad % p.b_quads);
    let value = apply(select(u, u.xxxx, p.a_single == 1), select(v, v.xxxx, p.b_single == 1));
    put_real(row, quad, activate(value));
}
