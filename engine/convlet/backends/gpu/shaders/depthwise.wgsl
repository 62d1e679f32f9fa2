// Depthwise convolution and pooling. Steps of 8-bit values are summed as floats, which is exact.
// The rows of `weights` are the bias, the scale, and then the taps.

@compute @workgroup_size(4, 16)
fn main(@builtin(global_invocation_id) id: vec3u) {
    let quad = i32(id.x);
    let pixel = i32(id.y);
    if quad >= p.out_quads || pixel >= p.rows { return; }
    let image_top = pixel / p.out_width / p.out_height * p.size_y;
    let top = pixel / p.out_width % p.out_height * p.stride_y - p.pad_y;
    let left = pixel % p.out_width * p.stride_x - p.pad_x;
    var sum = select(weights[quad], vec4f(LOWEST), MAXIMUM);
    for (var ky = 0; ky < p.kernel_y; ky++) {
        for (var kx = 0; kx < p.kernel_x; kx++) {
            let row = top + ky * p.dilation_y;
            let column = left + kx * p.dilation_x;
            if u32(row) >= u32(p.size_y) || u32(column) >= u32(p.size_x) { continue; }
            let value = x_steps((image_top + row) * p.size_x + column, quad);
            if MAXIMUM {
                sum = max(sum, value);
            } else {
                sum += value * weights[(2 + ky * p.kernel_x + kx) * p.out_quads + quad];
            }
        }
    }
    if FACTORS { sum *= factors[pixel % (p.out_height * p.out_width)]; }
    put_steps(pixel, quad, activate(sum * weights[p.out_quads + quad]));
}
