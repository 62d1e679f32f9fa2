// An activation, or a conversion between floats and bytes.

@compute @workgroup_size(64)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) local: u32) {
    let index = 64 * group_index(group) + i32(local);
    let row = index / p.out_quads;
    let quad = index % p.out_quads;
    if row >= p.rows { return; }
    put_real(row, quad, activate(x_real(row, quad)));
}
