/* Covers a GEMM with tiles, panel by panel. A number format's file includes this last, after
 * defining:
 *
 *   NAMED(x)                         x with the format's name behind it
 *   vsum, tile                       a vector of sums, and a tile of those
 *   begin, accumulate, finish        a tile's three stages
 *   header_rows(store)               how many rows a panel has before its weights
 *   fuses(job)                       whether `finish` applies the job's activation
 *   multiply_add, WORD_PRODUCTS      its instruction, and the products in one lane of it */

#ifndef accumulate
#define accumulate accumulate_taps
#endif

INLINE void run_tiles(tile_shape shape, int first, int end, const gemm *job, panel *p) {
    for (; first < end; first += shape.rows) {
        OPAQUE(first);
        OPAQUE(job); /* or its fields would be kept across the tile, on the stack */
        tile sums;
        begin(sums, shape, first, job, p);
        const int32_t *offsets = job->rows + first;
        OPAQUE(offsets);
        ptrdiff_t rows[MAX_ROWS];
        EACH(r, shape.rows) {
            rows[r] = offsets[r];
            OPAQUE(rows[r]);
        }
        panel_cursor cursor = p->start;
        accumulate(sums, shape, rows, job, &cursor);
        p->start.ahead = cursor.ahead;
        OPAQUE(first);
        OPAQUE(job);
        finish(sums, shape, first, job, p);
    }
}

/* One function for each shape that fits the registers. A tile of one row is the GEMV. */
typedef void tile_function(int first, int end, const gemm *job, panel *p);

#define HEIGHTS(X, v) X(1, v) X(2, v) X(3, v) X(4, v) X(5, v) X(6, v) X(7, v) X(8, v)
#define SHAPES(X)                                                                                  \
    HEIGHTS(X, 1) HEIGHTS(X, 2) HEIGHTS(X, 3) HEIGHTS(X, 4) X(1, 5) X(1, 6) X(1, 7) X(1, 8)
#define DEFINE_TILE(r, v)                                                                          \
    static void NAMED(tile_##r##x##v)(int first, int end, const gemm *job, panel *p) {             \
        if (r <= TILE_ROWS(v))                                                                     \
            run_tiles((tile_shape){.rows = r, .vectors = v, .last_lanes = LANES}, first, end, job, \
                      p);                                                                          \
    }
#define LIST_TILE(r, v) [v][r] = NAMED(tile_##r##x##v),
SHAPES(DEFINE_TILE)
static tile_function *const tiles[MAX_VECTORS + 1][MAX_ROWS + 1] = {SHAPES(LIST_TILE)};

/* Rows are shared evenly: two tiles of five beat one of eight and one of two. */
typedef struct {
    int vectors, tiles;
    int rows;      /* of the shorter tiles */
    int tall_rows; /* how many come first, in tiles that are one row taller */
} row_split;

INLINE row_split split_rows(int count, int vectors) {
    int tile_count = ceil_div(count, TILE_ROWS(vectors)), rows = count / tile_count;
    return (row_split){.vectors = vectors,
                       .tiles = tile_count,
                       .rows = rows,
                       .tall_rows = count % tile_count * (rows + 1)};
}

static void NAMED(multiply)(const gemm *whole, const convlet_panels *panels, const char *weights,
                            int columns) {
    static const vf no_header[MAX_VECTORS];
    gemm job = *whole;
    bool fused = fuses(&job);
    if (!fused || job.store == STORE_BARE)
        job.activation = NO_ACTIVATION;
    row_split split = {0};
    panel p = {.low = v_splat(job.activation.alpha),
               .high = v_splat(job.activation.beta),
               .clamps = job.activation.alpha > -INFINITY || job.activation.beta < INFINITY};
    bool whole_vectors = job.whole_vectors || job.store == STORE_BARE;
    for (int width = panels->vectors * LANES; columns > 0; columns -= width) {
        int vectors = ceil_div(min(columns, width), LANES);
        if (vectors != split.vectors) {
            split = split_rows(job.count, vectors);
            int slice_weights = SLICE_BYTES / WORD_BYTES * vectors * VECTOR_BYTES;
            p.start.ahead_step = min(64, slice_weights / prefetches(vectors) / split.tiles + 1);
        }
        p.header = header_rows(job.store) ? weights : (const char *)no_header;
        p.start.weights = weights + header_rows(job.store) * vectors * VECTOR_BYTES;
        p.last_lanes = whole_vectors ? LANES : min(columns, width) - (vectors - 1) * LANES;
        weights += (ptrdiff_t)vectors * panels->vector_bytes;
        p.start.ahead = (uintptr_t)weights;
        if (split.tall_rows)
            tiles[vectors][split.rows + 1](0, split.tall_rows, &job, &p);
        tiles[vectors][split.rows](split.tall_rows, job.count, &job, &p);
        if (!fused)
            BASE_KERNEL(activate_columns)(&job, &whole->activation, vectors, p.last_lanes);
        if (columns > width) {
            job.out += vectors * job.out_step;
            job.residual = job.residual ? job.residual + vectors * VECTOR_BYTES : NULL;
        }
    }
}

/* Runs only independent multiply-adds, to measure the peak rate that layers are compared with. */
static int64_t NAMED(spin)(int rounds) {
    enum { CHAINS = 12 };
    static volatile vsum sink;
    vsum sums[CHAINS], input = sink;
    row_word word = (row_word)input;
    EACH(i, CHAINS)
        sums[i] = sink;
    for (int round = 0; round < rounds; round++)
        EACH(i, CHAINS)
            sums[i] = multiply_add(sums[i], sums[i], word, 0);
    EACH(i, CHAINS)
        sink = sums[i];
    return (int64_t)rounds * CHAINS * LANES * WORD_PRODUCTS;
}

/* A format's entry, given the fields of `convlet_format_info` that only it knows. */
#define NUMBER_FORMAT(...)                                                                         \
    {.info = {.lanes = LANES,                                                                      \
              .tile_rows = {TILE_ROWS(1), TILE_ROWS(2), TILE_ROWS(3), TILE_ROWS(4), 1, 1, 1, 1},   \
              __VA_ARGS__},                                                                        \
     .multiply = NAMED(multiply),                                                                  \
     .spin = NAMED(spin)}
