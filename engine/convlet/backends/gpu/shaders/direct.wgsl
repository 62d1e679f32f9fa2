// Any convolution. An invocation makes one quad of four pixels, so each weight that it loads is
// used four times.

fn tap(inside: bool, index: i32) -> Quad { return select(blank(), fetch(index), inside); }

@compute @workgroup_size(8, 8)
fn main(@builtin(global_invocation_id) id: vec3u) {
    let quad = i32(id.x);
    let pixels = 4 * i32(id.y) + vec4i(0, 1, 2, 3);
    if quad >= p.out_quads || pixels.x >= p.rows { return; }
    let image_top = min(pixels, vec4i(p.rows - 1)) / p.out_width / p.out_height * p.size_y;
    let top = pixels / p.out_width % p.out_height * p.stride_y - p.pad_y;
    let left = pixels % p.out_width * p.stride_x - p.pad_x;
    let group_start = quad / p.group_quads * p.depth;
    var sums = array<Sum, 4>();
    var at = quad;
    for (var ky = 0; ky < p.kernel_y; ky++) {
        for (var kx = 0; kx < p.kernel_x; kx++) {
            let row = top + ky * p.dilation_y;
            let column = left + kx * p.dilation_x;
            let inside = (vec4u(row) < vec4u(u32(p.size_y))) & (vec4u(column) < vec4u(u32(p.size_x)));
            let pixel = (image_top + row) * p.size_x + column;
            let start = select(vec4i(0), pixel, inside) * p.x_quads + group_start;
            for (var k = 0; k < p.depth; k++) {
                let block = weights[at];
                sums[0] = multiply_add(sums[0], block, tap(inside.x, start.x + k));
                sums[1] = multiply_add(sums[1], block, tap(inside.y, start.y + k));
                sums[2] = multiply_add(sums[2], block, tap(inside.z, start.z + k));
                sums[3] = multiply_add(sums[3], block, tap(inside.w, start.w + k));
                at += p.out_quads;
            }
        }
    }
    for (var i = 0; i < 4; i++) { finish(pixels[i], quad, sums[i]); }
}
