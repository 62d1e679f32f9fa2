// Whatever moves data: an element comes from the sum of its row's and its column's offsets. It is
// padding where either is negative, and stays as it is where either is KEEP.

@compute @workgroup_size(64)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) local: u32) {
    let index = 64 * group_index(group) + i32(local);
    let row = index / p.count;
    let quad = p.first + index % p.count;
    if row >= p.rows || row_table[row] == KEEP { return; }
    let offsets = columns[quad];
    var value = select(vec4f(p.fill), out_real(row, quad), offsets == vec4i(KEEP));
    for (var lane = 0; lane < 4; lane++) {
        if row_table[row] >= 0 && offsets[lane] >= 0 {
            let element = row_table[row] + offsets[lane];
            let channel = element % p.x_channels;
            value[lane] = x_real(element / p.x_channels, channel / 4)[channel % 4];
        }
    }
    put_real(row, quad, value);
}
