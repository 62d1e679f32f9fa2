// The end of a convolution without a residual.

fn finish(pixel: i32, quad: i32, sum: Sum) {
    if pixel < p.rows && quad < p.out_quads {
        put_steps(pixel, quad, activate(biased(sum, quad)));
    }
}
