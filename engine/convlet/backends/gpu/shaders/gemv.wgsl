// A fully connected layer. Eight invocations share the inputs of each quad of outputs.

var<workgroup> parts: array<array<Sum, 8>, 8>;

@compute @workgroup_size(8, 8)
fn main(@builtin(global_invocation_id) id: vec3u, @builtin(local_invocation_id) local: vec3u) {
    let quad = i32(id.x);
    var sum = Sum();
    for (var k = i32(local.y); k < p.depth; k += 8) {
        sum = multiply_add(sum, weights[k * p.out_quads + min(quad, p.out_quads - 1)], fetch(k));
    }
    parts[local.y][local.x] = sum;
    workgroupBarrier();
    if local.y == 0u {
        for (var i = 1; i < 8; i++) { sum = joined(sum, parts[i][local.x]); }
        finish(0, quad, sum);
    }
}
