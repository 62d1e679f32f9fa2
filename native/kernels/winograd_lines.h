/* The transforms of Winograd's F(2, 3), F(4, 3) and F(6, 3) along one line of 4, 6 or 8 pixels.
 *
 * Their points are 0, 1, -1, 2, -2, 1/2, -1/2 and infinity; transforms.py has the weights' side.
 * In float16, F(4, 3) takes the roots of 1/2 and of 2 instead, which magnify errors least.
 *
 * The first two also serve 8-bit layers, and exactly: inputs transform to integers within 16 bits,
 * and sums may wrap around on the way as long as the final one fits. */
#include "kernel.h"

enum { MAX_SIZE = 8 };
#define ROOT_2 1.41421356f

INLINE vf scaled_add(vf a, float factor, vf b) { return v_fma(a, v_splat(factor), b); }

INLINE void forward_line(int size, const vf *d, vf *t) {
    if (size == 4) {
        t[0] = d[0] - d[2], t[1] = d[1] + d[2], t[2] = d[2] - d[1], t[3] = d[3] - d[1];
    } else if (size == 6 && REAL == CONVLET_FLOAT16) {
        vf even1 = scaled_add(d[2], -2, d[4]), odd1 = scaled_add(d[1], -2, d[3]);
        vf even2 = scaled_add(d[2], -0.5f, d[4]), odd2 = scaled_add(d[1], -0.5f, d[3]);
        t[0] = scaled_add(d[2], -2.5f, d[0] + d[4]), t[5] = scaled_add(d[3], -2.5f, d[1] + d[5]);
        t[1] = scaled_add(odd1, ROOT_2 / 2, even1), t[2] = scaled_add(odd1, -ROOT_2 / 2, even1);
        t[3] = scaled_add(odd2, ROOT_2, even2), t[4] = scaled_add(odd2, -ROOT_2, even2);
    } else if (size == 6) {
        vf even1 = scaled_add(d[2], -4, d[4]), odd1 = scaled_add(d[1], -4, d[3]);
        vf even2 = d[4] - d[2], odd2 = d[3] - d[1];
        t[0] = scaled_add(d[0] - d[2], 4, even2);
        t[1] = even1 + odd1, t[2] = even1 - odd1;
        t[3] = scaled_add(odd2, 2, even2), t[4] = scaled_add(odd2, -2, even2);
        t[5] = scaled_add(odd2, -4, d[5] - d[3]);
    } else {
        t[0] = scaled_add(d[4] - d[2], 5.25f, d[0] - d[6]);
        t[7] = scaled_add(d[3] - d[5], 5.25f, d[7] - d[1]);
        vf even = scaled_add(d[4], -4.25f, d[2] + d[6]),
           odd = scaled_add(d[3], -4.25f, d[1] + d[5]);
        t[1] = even + odd, t[2] = even - odd;
        even = scaled_add(d[4], -1.25f, scaled_add(d[2], 0.25f, d[6]));
        odd = scaled_add(d[3], -1.25f, scaled_add(d[1], 0.25f, d[5]));
        t[3] = scaled_add(odd, 2, even), t[4] = scaled_add(odd, -2, even);
        even = scaled_add(d[4], -5, scaled_add(d[2], 4, d[6]));
        odd = scaled_add(d[3], -5, scaled_add(d[1], 4, d[5]));
        t[5] = scaled_add(odd, 0.5f, even), t[6] = scaled_add(odd, -0.5f, even);
    }
}

/* A filter's values at all the points, from the three that transforms.py keeps. For F(2, 3) those
 * are the first three. For F(4, 3) they are the first, half the gap of the next two, and the last.
 */
INLINE void weight_line(int size, const vf *kept, vf *u) {
    if (size == 4) {
        u[0] = kept[0], u[1] = kept[1], u[2] = kept[2], u[3] = kept[1] + kept[2] - kept[0];
        return;
    }
    bool roots = REAL == CONVLET_FLOAT16;
    vf first = kept[0], odd = kept[1], last = kept[2];
    vf even1 = scaled_add(first, -2.0f / 3, last * v_splat(roots ? -1.0f / 3 : -1.0f / 6));
    vf even2 = scaled_add(first, 1.0f / 6, last * v_splat(roots ? 1.0f / 3 : 1.0f / 6));
    u[0] = first, u[1] = even1 + odd, u[2] = even1 - odd;
    u[3] = scaled_add(odd, -0.5f, even2), u[4] = scaled_add(odd, 0.5f, even2), u[5] = last;
}

INLINE void inverse_line(int size, const vf *m, vf *y) {
    vf sum1 = m[1] + m[2], gap1 = m[1] - m[2];
    if (size == 4) {
        y[0] = m[0] + sum1, y[1] = gap1 + m[3];
        return;
    }
    vf sum2 = m[3] + m[4], gap2 = m[3] - m[4];
    y[0] = m[0] + sum1 + sum2;
    if (REAL == CONVLET_FLOAT16) {
        y[1] = scaled_add(gap2, ROOT_2, gap1 * v_splat(ROOT_2 / 2));
        y[2] = scaled_add(sum2, 2, sum1 * v_splat(0.5f));
        y[3] = scaled_add(gap2, 2 * ROOT_2, scaled_add(gap1, ROOT_2 / 4, m[5]));
        return;
    }
    y[1] = scaled_add(gap2, 2, gap1), y[2] = scaled_add(sum2, 4, sum1);
    y[3] = scaled_add(gap2, 8, gap1);
    if (size == 6) {
        y[3] += m[5];
        return;
    }
    vf sum3 = m[5] + m[6], gap3 = m[5] - m[6];
    y[0] += sum3, y[1] = scaled_add(gap3, 0.5f, y[1]);
    y[2] = scaled_add(sum3, 0.25f, y[2]), y[3] = scaled_add(gap3, 0.125f, y[3]);
    y[4] = scaled_add(sum3, 0.0625f, scaled_add(sum2, 16, sum1));
    y[5] = scaled_add(gap3, 0.03125f, scaled_add(gap2, 32, gap1 + m[7]));
}

#ifndef WITH_HALF_LANES
/* Integer weights are scaled by 2 or 24 each way, but F(4, 3)'s last row by only 6 to fit. */
INLINE void inverse_line_exact(int size, const vf *bits, vf *y) {
    vu m[MAX_SIZE];
    EACH(i, size)
        m[i] = (vu)bits[i];
    vu sum1 = m[1] + m[2], gap1 = m[1] - m[2];
    if (size == 4) {
        y[0] = (vf)(m[0] + sum1), y[1] = (vf)(gap1 + m[3]);
        return;
    }
    vu sum2 = m[3] + m[4], gap2 = m[3] - m[4];
    y[0] = (vf)(m[0] + sum1 + sum2), y[1] = (vf)(gap1 + (gap2 << 1));
    y[2] = (vf)(sum1 + (sum2 << 2)), y[3] = (vf)(gap1 + (gap2 << 3) + (m[5] << 2));
}

/* Divides by 2 * 2, or by 24 * 24 = 9 * 64. Modulo 2^32, 0x38e38e39 is a ninth. */
INLINE vi unscale(int size, vf bits) {
    return size == 4 ? (vi)bits >> 2 : (vi)((vu)bits * 0x38e38e39u) >> 6;
}

INLINE vf requantized(int size, vf bits, vf bias, vf scale) {
    return v_to_float((vi)((vu)unscale(size, bits) + (vu)bias)) * scale;
}
#else /* float16 kernels see no integers */
#define inverse_line_exact inverse_line
#define requantized(size, bits, bias, scale) ((void)(scale), bits)
#endif
