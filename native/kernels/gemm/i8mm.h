/* The inner loop for ARM's i8mm, in place of tile.h. SMMLA multiplies two rows by two columns,
 * eight deep, so sums are kept as 2 x 2 squares while it runs. A last odd row is paired with
 * itself. */
#undef TILE_ROWS
#define TILE_ROWS(vectors) ((vectors) <= 2 ? 8 : (vectors) == 3 ? 6 : (vectors) == 4 ? 4 : 1)

INLINE vi low_halves(vi a, vi b) { return (vi)vzip1q_s64((int64x2_t)a, (int64x2_t)b); }
INLINE vi high_halves(vi a, vi b) { return (vi)vzip2q_s64((int64x2_t)a, (int64x2_t)b); }

INLINE void accumulate_taps(tile sums, tile_shape shape, const ptrdiff_t *in, const gemm *job,
                            panel_cursor *cursor) {
    const int rows = shape.rows, vectors = shape.vectors, pairs = ceil_div(rows, 2);
    int32x4_t squares[MAX_ROWS / 2][2 * MAX_VECTORS];
    EACH(r, pairs)
        EACH(v, vectors) {
            vi upper = sums[2 * r][v], lower = sums[min(2 * r + 1, rows - 1)][v];
            squares[r][2 * v] = low_halves(upper, lower);
            squares[r][2 * v + 1] = high_halves(upper, lower);
        }
    const int8_t *weights = (const int8_t *)cursor->weights;
    int tap = 0;
    do {
        const int8_t *at = (const int8_t *)job->in + job->taps[tap], *end = at + job->depth;
        for (; at < end; at += 8, weights += 2 * vectors * VECTOR_BYTES) {
            prefetch_next_panel(cursor, rows > 1 ? 1 : 0);
            int8x16_t pair[MAX_ROWS / 2];
            EACH(r, pairs)
                pair[r] = vcombine_s8(vld1_s8(at + in[2 * r]),
                                      vld1_s8(at + in[min(2 * r + 1, rows - 1)]));
            EACH(c, 2 * vectors) {
                int8x16_t columns = vld1q_s8(weights + c * VECTOR_BYTES);
                EACH(r, pairs)
                    squares[r][c] = vmmlaq_s32(squares[r][c], pair[r], columns);
            }
        }
    } while (++tap < job->tap_count);
    EACH(r, rows)
        EACH(v, vectors) {
            vi left = squares[r / 2][2 * v], right = squares[r / 2][2 * v + 1];
            sums[r][v] = r % 2 ? high_halves(left, right) : low_halves(left, right);
        }
}
