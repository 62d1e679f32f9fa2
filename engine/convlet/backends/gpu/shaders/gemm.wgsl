// Pointwise convolution. A workgroup makes 32 pixels by 32 channels, and brings 32 inputs of both
// operands into shared memory at a time.

var<workgroup> inputs: array<array<Quad, 32>, 8>;
var<workgroup> blocks: array<array<Weights, 8>, 8>;

@compute @workgroup_size(8, 8)
fn main(@builtin(global_invocation_id) id: vec3u, @builtin(local_invocation_id) local: vec3u) {
    let quad = i32(id.x);
    let pixel = 4 * i32(id.y);
    let across = i32(local.x);
    let down = i32(local.y);
    var sums = array<Sum, 4>();
    for (var start = 0; start < p.depth; start += 8) {
        // Loads past an edge repeat the edge. Nothing that they give is used or stored.
        for (var i = 0; i < 4; i++) {
            let row = min(pixel + i, p.rows - 1);
            inputs[across][4 * down + i] = fetch(row * p.depth + min(start + across, p.depth - 1));
        }
        let depth = min(start + down, p.depth - 1);
        blocks[down][across] = weights[depth * p.out_quads + min(quad, p.out_quads - 1)];
        workgroupBarrier();
        for (var k = 0; k < min(8, p.depth - start); k++) {
            let block = blocks[k][across];
            sums[0] = multiply_add(sums[0], block, inputs[k][4 * down]);
            sums[1] = multiply_add(sums[1], block, inputs[k][4 * down + 1]);
            sums[2] = multiply_add(sums[2], block, inputs[k][4 * down + 2]);
            sums[3] = multiply_add(sums[3], block, inputs[k][4 * down + 3]);
        }
        workgroupBarrier();
    }
    for (var i = 0; i < 4; i++) { finish(pixel + i, quad, sums[i]); }
}
