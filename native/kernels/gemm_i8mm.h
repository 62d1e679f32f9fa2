/* The inner loop for ARM's i8mm. SMMLA multiplies two rows by two columns, eight deep, so sums
 * are kept as 2 x 2 blocks while it runs. A last odd row is paired with itself. */
INLINE vi low_halves(vi a, vi b) { return (vi)vzip1q_s64((int64x2_t)a, (int64x2_t)b); }
INLINE vi high_halves(vi a, vi b) { return (vi)vzip2q_s64((int64x2_t)a, (int64x2_t)b); }

INLINE void accumulate(tile sums, int rows, int vectors, const char *const *in, const gemm *job,
                       panel *p) {
    int pairs = (rows + 1) / 2, tap = 0;
    int32x4_t blocks[MAX_ROWS / 2][2 * MAX_VECTORS];
    EACH(r, pairs)
        EACH(v, vectors) {
            vi upper = sums[2 * r][v], lower = sums[min(2 * r + 1, rows - 1)][v];
            blocks[r][2 * v] = low_halves(upper, lower);
            blocks[r][2 * v + 1] = high_halves(upper, lower);
        }
    const int8_t *weights = (const int8_t *)p->weights;
    uintptr_t ahead = p->ahead, ahead_step = p->ahead_step;
    do {
        ptrdiff_t at = job->taps[tap], end = at + job->depth;
        for (; at < end; at += 8, weights += 2 * vectors * VECTOR_BYTES) {
            ahead = prefetch(ahead, ahead_step, rows > 1 ? (PREFETCHES(vectors) + 1) / 2 : 0);
            int8x16_t pair[MAX_ROWS / 2];
            EACH(r, pairs)
                pair[r] = vcombine_s8(vld1_s8((const int8_t *)in[2 * r] + at),
                                      vld1_s8((const int8_t *)in[min(2 * r + 1, rows - 1)] + at));
            EACH(c, 2 * vectors) {
                int8x16_t columns = vld1q_s8(weights + c * VECTOR_BYTES);
                EACH(r, pairs)
                    blocks[r][c] = vmmlaq_s32(blocks[r][c], pair[r], columns);
            }
        }
    } while (++tap < job->tap_count);
    p->ahead = ahead;
    EACH(r, rows)
        EACH(v, vectors) {
            vi left = blocks[r / 2][2 * v], right = blocks[r / 2][2 * v + 1];
            sums[r][v] = r % 2 ? high_halves(left, right) : low_halves(left, right);
        }
}
