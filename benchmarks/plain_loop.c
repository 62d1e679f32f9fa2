/* Convolution as a textbook writes it, on an input that is padded already: the baseline of the
 * published speed-ups. NHWC images, OHWI weights, stride 1. */
void convolve(const float *x, const float *weights, float *y, int size, int inputs, int outputs,
              int kernel) {
    int side = size - kernel + 1;
    for (int row = 0; row < side; row++)
        for (int column = 0; column < side; column++)
            for (int o = 0; o < outputs; o++) {
                const float *w = weights + o * kernel * kernel * inputs;
                float sum = 0;
                for (int i = 0; i < kernel; i++)
                    for (int j = 0; j < kernel; j++)
                        for (int c = 0; c < inputs; c++)
                            sum += x[((row + i) * size + column + j) * inputs + c] * *w++;
                *y++ = sum;
            }
}
