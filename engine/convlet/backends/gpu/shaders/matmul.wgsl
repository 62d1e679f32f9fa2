// A product of two stacks of matrices. An invocation makes one quad. For each matrix of the
// output, `starts` has the first rows of the two that it comes from. Spare lanes are zero.

@compute @workgroup_size(64)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) local: u32) {
    let index = 64 * group_index(group) + i32(local);
    let row = index / p.out_quads;
    let quad = index % p.out_quads;
    if row >= p.rows { return; }
    let start = starts[row / p.matrix_rows];
    var sum = vec4f(0);
    for (var k = 0; k < p.a_quads; k++) {
        // Loads past the last row of b repeat it. They meet a zero, or make a spare lane.
        let first = 4 * select(k, quad, TRANSPOSE_B);
        let rows = start.y + min(first + vec4i(0, 1, 2, 3), vec4i(p.b_rows - 1));
        let at = select(quad, k, TRANSPOSE_B);
        let block = mat4x4f(b_real(rows.x, at), b_real(rows.y, at),
                            b_real(rows.z, at), b_real(rows.w, at));
        let left = a_real(start.x + row % p.matrix_rows, k);
        sum += select(block * left, left * block, TRANSPOSE_B);
    }
    put_real(row, quad, sum);
}
