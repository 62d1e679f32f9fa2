/* The inner loop of the GEMM: a few rows times a few vectors of columns, summed in registers.
 *
 * A row is read in words. One word, the same in every lane, meets one vector of weights in
 * `multiply_add`. A slice is the sixteen bytes of words that one turn of the loop takes. */

enum { SLICE_WORDS = SLICE_BYTES / WORD_BYTES };

INLINE void multiply_words(tile sums, tile_shape shape, const row_slice *slices, int words,
                           const char *weights) {
    EACH(word, words) {
        vsum columns[MAX_VECTORS];
        EACH(v, shape.vectors)
            columns[v] = (vsum)v_load(weights + (word * shape.vectors + v) * VECTOR_BYTES);
        EACH(r, shape.rows)
            EACH(v, shape.vectors) {
                PIN(sums[r][v], r * shape.vectors + v);
                sums[r][v] = multiply_add(sums[r][v], columns[v], slices[r], word);
            }
    }
    EACH(r, shape.rows)
        EACH(v, shape.vectors)
            PIN(sums[r][v], r * shape.vectors + v);
}

/* Adds the products of the rows at `in` and the panel to `sums`. */
INLINE void accumulate(tile sums, tile_shape shape, const char *const *in, const gemm *job,
                       panel *p) {
    const int word_weights = shape.vectors * VECTOR_BYTES;
    const char *weights = p->weights;
    uintptr_t ahead = p->ahead, ahead_step = p->ahead_step;
    row_slice slices[MAX_ROWS];
    int tap = 0;
    do {
        ptrdiff_t at = job->taps[tap], end = at + job->depth;
        for (; at <= end - SLICE_BYTES; at += SLICE_BYTES, weights += SLICE_WORDS * word_weights) {
            if (shape.rows > 1)
                ahead = prefetch(ahead, ahead_step, prefetches(shape.vectors));
            else /* a GEMV only streams, and the hardware's prefetcher stops at each page */
                prefetch((uintptr_t)weights + 4096, 64, SLICE_WORDS * word_weights / 64);
            EACH(r, shape.rows)
                slices[r] = slice_load(in[r] + at);
            multiply_words(sums, shape, slices, SLICE_WORDS, weights);
            OPAQUE(at);
            OPAQUE(weights);
        }
        NOT_UNROLLED for (; at < end; at += WORD_BYTES, weights += word_weights) {
            EACH(r, shape.rows)
                slices[r] = slice_load_word(in[r] + at);
            multiply_words(sums, shape, slices, 1, weights);
            OPAQUE(at);
            OPAQUE(weights);
        }
    } while (++tap < job->tap_count);
    p->ahead = ahead;
}
