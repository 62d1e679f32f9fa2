// Softmax and layer normalisation, with a workgroup for each row.

var<workgroup> parts: array<f32, 64>;

// The sum or the largest of every lane of every invocation.
fn everyone(mine: vec4f, local: u32, maximum: bool) -> f32 {
    workgroupBarrier();
    parts[local] = select(dot(mine, vec4f(1)), max(max(mine.x, mine.y), max(mine.z, mine.w)), maximum);
    workgroupBarrier();
    var total = parts[0];
    for (var i = 1; i < 64; i++) { total = select(total + parts[i], max(total, parts[i]), maximum); }
    return total;
}

fn centred(row: i32, quad: i32, centre: f32) -> vec4f {
    let value = x_real(row, quad) - centre;
    return select(vec4f(0), select(value, exp(value), SOFTMAX), in_use(quad));
}

@compute @workgroup_size(64)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) local: u32) {
    let row = group_index(group);
    if row >= p.rows { return; }
    let neutral = vec4f(select(0.0, LOWEST, SOFTMAX));
    var mine = neutral;
    for (var quad = i32(local); quad < p.out_quads; quad += 64) {
        let value = select(neutral, x_real(row, quad), in_use(quad));
        mine = select(mine + value, max(mine, value), SOFTMAX);
    }
    let centre = everyone(mine, local, SOFTMAX) / select(f32(p.channels), 1.0, SOFTMAX);
    mine = vec4f(0);
    for (var quad = i32(local); quad < p.out_quads; quad += 64) {
        let value = centred(row, quad, centre);
        mine += select(value * value, value, SOFTMAX);
    }
    let total = everyone(mine, local, false);
    let divisor = select(sqrt(total / f32(p.channels) + p.epsilon), total, SOFTMAX);
    for (var quad = i32(local); quad < p.out_quads; quad += 64) {
        put_real(row, quad, centred(row, quad, centre) / divisor);
    }
}
