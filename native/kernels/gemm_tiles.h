/* The register tiles of the GEMM, included once for each format. The includer defines:
 *   NAMED(x)         its public names
 *   INTEGER          whether sums are int32
 *   MULTIPLY_ADD     sum, weights, quad, word -> sum
 *   WORD_PRODUCTS    the products in one lane of that */
#include "activation.h"
#include "gemm.h"

#if INTEGER
typedef vi vsum;
#else
typedef vf vsum;
#endif

enum { MAX_ROWS = 8, MAX_VECTORS = 8, HEADER_ROWS = INTEGER ? 3 : 1 };
typedef vsum tile[MAX_ROWS][MAX_VECTORS];

/* A panel in progress. Its tiles share the work of fetching the next panel from memory, so that
 * weights arrive while the arithmetic goes on. */
typedef struct {
    const char *header, *weights;
    uintptr_t ahead, ahead_step;
    int last_lanes;
} panel;

/* Prefetches in each turn of four words: enough for two tiles to fetch a whole panel. */
#define PREFETCHES(vectors) (((vectors) * VECTOR_BYTES + 31) / 32)

/* Hides how a counter advances. The compiler would give each address that depends on it a
 * register of its own, and spend longer setting those up than a shallow tile takes. */
#define OPAQUE(counter) __asm__("" : "+r"(counter))

INLINE uintptr_t prefetch(uintptr_t ahead, uintptr_t step, int count) {
    EACH(i, count) {
        __builtin_prefetch((const void *)ahead, 0, 2);
        ahead += step;
        OPAQUE(ahead);
    }
    return ahead;
}

#ifdef ACCUMULATE_HEADER
#include ACCUMULATE_HEADER
#else
INLINE void multiply_words(tile sums, int rows, int vectors, const quad *words, int count,
                           const char *weights) {
    EACH(word, count) {
        vsum columns[MAX_VECTORS];
        EACH(v, vectors)
            columns[v] = (vsum)v_load(weights + (word * vectors + v) * VECTOR_BYTES);
        EACH(r, rows)
            EACH(v, vectors) {
                PIN(sums[r][v], r * vectors + v);
                sums[r][v] = MULTIPLY_ADD(sums[r][v], columns[v], words[r], word);
            }
    }
    EACH(r, rows)
        EACH(v, vectors)
            PIN(sums[r][v], r * vectors + v);
}

INLINE void accumulate(tile sums, int rows, int vectors, const char *const *in, const gemm *job,
                       panel *p) {
    const char *weights = p->weights;
    uintptr_t ahead = p->ahead, ahead_step = p->ahead_step;
    quad words[MAX_ROWS];
    int tap = 0;
    do {
        ptrdiff_t at = job->taps[tap], end = at + job->depth;
        for (; at <= end - 16; at += 16, weights += 4 * vectors * VECTOR_BYTES) {
            if (rows > 1)
                ahead = prefetch(ahead, ahead_step, PREFETCHES(vectors));
            else /* a GEMV only streams, and the hardware's prefetcher stops at each page */
                prefetch((uintptr_t)weights + 4096, 64, vectors * VECTOR_BYTES / 16);
            EACH(r, rows)
                words[r] = quad_load(in[r] + at);
            multiply_words(sums, rows, vectors, words, 4, weights);
            OPAQUE(at);
            OPAQUE(weights);
        }
        _Pragma("GCC unroll 1") for (; at < end; at += 4, weights += vectors * VECTOR_BYTES) {
            EACH(r, rows)
                words[r] = quad_load_first(in[r] + at);
            multiply_words(sums, rows, vectors, words, 1, weights);
            OPAQUE(at);
            OPAQUE(weights);
        }
    } while (++tap < job->tap_count);
    p->ahead = ahead;
}
#endif

INLINE void begin(tile sums, int rows, int vectors, int first, const gemm *job, const panel *p) {
    EACH(v, vectors) {
        vsum bias = p->header ? (vsum)v_load(p->header + v * VECTOR_BYTES) : (vsum){0};
        EACH(r, rows)
            sums[r][v] = bias;
    }
#if INTEGER
    if (WORD_PRODUCTS == 4 && job->sums)
        EACH(v, vectors) {
            vu zero = (vu)v_load(p->header + (2 * vectors + v) * VECTOR_BYTES);
            EACH(r, rows)
                sums[r][v] = (vi)((vu)sums[r][v] - zero * (uint32_t)job->sums[first + r]);
        }
#else
    if (job->residual) {
        const char *residual = job->residual + first * job->residual_stride;
        EACH(r, rows) {
            EACH(v, vectors)
                sums[r][v] +=
                    v_load_n(residual + v * VECTOR_BYTES, v == vectors - 1 ? p->last_lanes : LANES);
            residual += job->residual_stride;
        }
    }
#endif
}

/* `store` and `swish` are constants. Other activations follow in `activate_rows`. */
INLINE void finish(tile sums, int rows, int vectors, int first, const gemm *job, const panel *p,
                   store_mode store, bool swish) {
    vf low = v_splat(job->activation.alpha), high = v_splat(job->activation.beta);
    ptrdiff_t step = job->out_step;
    char *out = job->out;
    const char *scales = store == STORE_BARE ? NULL : p->header + vectors * VECTOR_BYTES;
    const int32_t *outs = job->outs + first;
    int last_lanes = p->last_lanes, zero = job->zero;
    EACH(r, rows) {
        char *row = out + outs[r];
        EACH(v, vectors) {
            vf x = (vf)sums[r][v];
            if (INTEGER && store != STORE_BARE)
                x = v_to_float((vi)x) * v_load(scales + v * VECTOR_BYTES);
            if (store != STORE_BARE)
                x = swish ? v_hard_swish(x) : v_clamp(x, low, high);
            bool whole = v < vectors - 1 || store == STORE_BARE || store == STORE_ROUNDED;
            store_steps(row + v * step, store == STORE_ROUNDED ? v_round(x) : x,
                        whole ? LANES : last_lanes, store == STORE_BYTES, zero);
        }
    }
}

INLINE void run_tiles(int rows, int vectors, int first, int end, const gemm *job, panel *p) {
    for (; first < end; first += rows) {
        OPAQUE(first);
        tile sums;
        const char *in[MAX_ROWS];
        begin(sums, rows, vectors, first, job, p);
        EACH(r, rows)
            in[r] = job->in + job->rows[first + r];
        accumulate(sums, rows, vectors, in, job, p);
        if (job->store == STORE_BARE)
            finish(sums, rows, vectors, first, job, p, STORE_BARE, false);
        else if (INTEGER && job->store == STORE_BYTES)
            finish(sums, rows, vectors, first, job, p, STORE_BYTES, false);
        else if (INTEGER && job->store == STORE_ROUNDED)
            finish(sums, rows, vectors, first, job, p, STORE_ROUNDED, false);
        else if (!INTEGER && job->activation.kind == CONVLET_HARD_SWISH)
            finish(sums, rows, vectors, first, job, p, STORE_FLOAT, true);
        else
            finish(sums, rows, vectors, first, job, p, STORE_FLOAT, false);
    }
}

/* One function for each tile that fits the registers. A tile of one row is the GEMV. */
#define HEIGHTS(X, v) X(1, v) X(2, v) X(3, v) X(4, v) X(5, v) X(6, v) X(7, v) X(8, v)
#define SHAPES(X)                                                                                  \
    HEIGHTS(X, 1) HEIGHTS(X, 2) HEIGHTS(X, 3) HEIGHTS(X, 4) X(1, 5) X(1, 6) X(1, 7) X(1, 8)
#define DEFINE_TILE(rows, vectors)                                                                 \
    static void NAMED(tile_##rows##x##vectors)(int first, int end, const gemm *job, panel *p) {    \
        if (rows <= TILE_ROWS(vectors))                                                            \
            run_tiles(rows, vectors, first, end, job, p);                                          \
    }
#define LIST_TILE(rows, vectors) [vectors - 1][rows - 1] = NAMED(tile_##rows##x##vectors),
SHAPES(DEFINE_TILE)
static void (*const tiles[MAX_VECTORS][MAX_ROWS])(int, int, const gemm *,
                                                  panel *) = {SHAPES(LIST_TILE)};

INLINE void activate_rows(int kind, const convlet_activation *activation, const gemm *job,
                          int vectors, int last_lanes) {
    for (int v = 0; v < vectors; v++) {
        char *out = job->out + v * job->out_step;
        int lanes = v == vectors - 1 ? last_lanes : LANES, count = job->count;
        const int32_t *outs = job->outs;
        int r = 0;
        for (; r + TOGETHER <= count && lanes == LANES; r += TOGETHER) {
            vf x[TOGETHER];
            EACH(i, TOGETHER)
                x[i] = v_load(out + outs[r + i]);
            v_activate_each(x, TOGETHER, kind, activation);
            EACH(i, TOGETHER)
                v_store(out + outs[r + i], x[i]);
        }
        for (; r < count; r++)
            v_store_n(out + outs[r], v_activate(v_load_n(out + outs[r], lanes), kind, activation),
                      lanes);
    }
}

void KERNEL(NAMED(gemm))(const gemm *whole, const convlet_panels *panels, const char *weights,
                         int columns) {
    gemm job = *whole;
    int kind = job.activation.kind;
    bool fused = kind == CONVLET_CLAMP || (!INTEGER && kind == CONVLET_HARD_SWISH);
    if (!fused)
        job.activation = (convlet_activation){CONVLET_CLAMP, -INFINITY, INFINITY};
    /* Rows are shared evenly: two tiles of five beat one of eight and one of two. */
    int planned = 0, rows = 0, tall_rows = 0;
    panel p = {0};
    for (int width = panels->vectors * LANES; columns > 0; columns -= width) {
        int vectors = ceil_div(min(columns, width), LANES);
        if (vectors != planned) {
            int count = ceil_div(job.count, TILE_ROWS(vectors));
            planned = vectors, rows = job.count / count, tall_rows = job.count % count * (rows + 1);
            p.ahead_step =
                (uintptr_t)min(64, 4 * vectors * VECTOR_BYTES / PREFETCHES(vectors) / count + 1);
        }
        p.header = job.store == STORE_BARE ? NULL : weights;
        p.weights = p.header ? weights + HEADER_ROWS * vectors * VECTOR_BYTES : weights;
        p.last_lanes = job.whole_vectors ? LANES : min(columns, width) - (vectors - 1) * LANES;
        weights += (ptrdiff_t)vectors * panels->vector_bytes;
        p.ahead = (uintptr_t)weights;
        if (tall_rows)
            tiles[vectors - 1][rows](0, tall_rows, &job, &p);
        tiles[vectors - 1][rows - 1](tall_rows, job.count, &job, &p);
        if (!fused) {
#define ACTIVATE(kind) activate_rows(kind, &whole->activation, &job, vectors, p.last_lanes)
            FOR_ACTIVATION(&whole->activation, ACTIVATE)
        }
        if (columns > width) {
            job.out += vectors * job.out_step;
            job.residual = job.residual ? job.residual + vectors * VECTOR_BYTES : NULL;
        }
    }
}

/* Nothing but independent multiply-adds: the peak that layers are compared with. */
int64_t KERNEL(NAMED(spin))(int rounds) {
    enum { CHAINS = 12 };
    static volatile vsum sink;
    vsum sums[CHAINS], input = sink;
    quad word = quad_load((const char *)&input);
    EACH(i, CHAINS)
        sums[i] = sink;
    for (int round = 0; round < rounds; round++)
        EACH(i, CHAINS)
            sums[i] = MULTIPLY_ADD(sums[i], sums[i], word, 0);
    EACH(i, CHAINS)
        sink = sums[i];
    return (int64_t)rounds * CHAINS * LANES * WORD_PRODUCTS;
}
