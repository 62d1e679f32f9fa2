// Global pooling, and any other sum, mean or maximum of `count` rows that lie `inner` apart.
// With ACROSS, the channels are reduced too.

const NEUTRAL = vec4f(select(0.0, LOWEST, MAXIMUM));

fn combined(a: vec4f, b: vec4f) -> vec4f { return select(a + b, max(a, b), MAXIMUM); }

@compute @workgroup_size(64)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) local: u32) {
    let index = 64 * group_index(group) + i32(local);
    let row = index / p.out_quads;
    let quad = index % p.out_quads;
    if row >= p.rows { return; }
    let first = row / p.inner * p.count * p.inner + row % p.inner;
    var total = NEUTRAL;
    for (var i = 0; i < p.count; i++) {
        for (var q = quad; q < select(quad + 1, p.x_quads, ACROSS); q++) {
            let used = 4 * q + vec4i(0, 1, 2, 3) < vec4i(p.x_channels);
            total = combined(total, select(NEUTRAL, x_steps(first + i * p.inner, q), used));
        }
    }
    if ACROSS { total = combined(combined(total.xxxx, total.yyyy), combined(total.zzzz, total.wwww)); }
    put_real(row, quad, total * p.factor);
}
