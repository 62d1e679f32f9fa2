/* The inner loop of the GEMM: a few rows times a few vectors of columns, summed in registers.
 *
 * A row is read in words. One word, the same in every lane, meets one vector of weights in
 * `multiply_add`. A slice is the sixteen bytes of words that one turn of the loop takes. */

enum { SLICE_WORDS = SLICE_BYTES / WORD_BYTES };

/* A format may have its own way to load a word's weights, and to multiply a row by them. */
#ifndef load_columns
#define load_columns v_load_next
#endif

#ifndef multiply_row
INLINE void multiply_row(vsum *sums, int slot, const vf *columns, int vectors, row_slice slice,
                         int word) {
    row_word inputs = slice_word(slice, word);
    EACH(v, vectors) {
        PIN(sums[v], slot + v);
        sums[v] = multiply_add(sums[v], (vsum)columns[v], inputs, word);
    }
}
#endif

INLINE void multiply_words(tile sums, tile_shape shape, const row_slice *slices, int words,
                           const char **weights) {
    EACH(word, words) {
        vf columns[MAX_VECTORS];
        load_columns(columns, shape.vectors, weights);
        if (shape.rows > 1) /* or they would borrow the last sums' registers, by way of moves */
            EACH(v, shape.vectors)
                PIN(columns[v], shape.rows * shape.vectors + v);
        EACH(r, shape.rows)
            multiply_row(sums[r], r * shape.vectors, columns, shape.vectors, slices[r], word);
    }
    EACH(r, shape.rows)
        EACH(v, shape.vectors)
            PIN(sums[r][v], r * shape.vectors + v);
    OPAQUE(*weights);
}

/* Adds the products of `bytes` bytes of each row, which start at `rows` from `at`. */
INLINE void accumulate_run(tile sums, tile_shape shape, const ptrdiff_t *rows, const char *at,
                           ptrdiff_t bytes, panel_cursor *cursor) {
    const char *slices_end = at + (bytes & -SLICE_BYTES), *end = at + bytes;
    row_slice slices[MAX_ROWS];
    for (; at < slices_end; at += SLICE_BYTES) {
        if (shape.rows > 1)
            prefetch_next_panel(cursor, prefetches(shape.vectors));
        else /* a GEMV only streams, and the hardware's prefetcher stops at each page */
            EACH(line, SLICE_WORDS * shape.vectors * VECTOR_BYTES / 64)
                __builtin_prefetch((const void *)((uintptr_t)cursor->weights + 4096 + 64 * line), 0,
                                   2);
        EACH(r, shape.rows)
            slices[r] = slice_load(at, rows[r]);
        multiply_words(sums, shape, slices, SLICE_WORDS, &cursor->weights);
        OPAQUE(at);
    }
    NOT_UNROLLED for (; at < end; at += WORD_BYTES) {
        EACH(r, shape.rows)
            slices[r] = slice_load_word(at, rows[r]);
        multiply_words(sums, shape, slices, 1, &cursor->weights);
        OPAQUE(at);
    }
}

INLINE void accumulate_taps(tile sums, tile_shape shape, const ptrdiff_t *rows, const gemm *job,
                            panel_cursor *cursor) {
    const int32_t *tap = job->taps, *end = tap + job->tap_count;
    do
        accumulate_run(sums, shape, rows, job->in + *tap, job->depth, cursor);
    while (++tap < end);
}
