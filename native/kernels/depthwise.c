/* Depthwise convolution and pooling on a strip of rows.
 *
 * A layer that only clamps goes from the registers straight to its output. Any other goes through
 * a buffer in scratch space, and `finish_row` does the rest. */
#include "depthwise.h"

#include "activation.h"
#include "depthwise_window.h"

/* Some rows of some planes to slide over, and where their clamped results go. */
typedef struct {
    window_source source; /* of the first row and plane */
    int rows, planes;
    ptrdiff_t plane_bytes, plane_constants;
    char *out;
    ptrdiff_t out_stride, out_step; /* bytes to the next pixel, and to the next plane's channels */
    convlet_element element;
    int zero;
    bool clamps;
    float low, high;
} sweep;

/* Stores the first `count` of `form.abreast` results. `element` is a constant. */
INLINE void store_results(window_form form, convlet_element element, vf *results, int count,
                          char *out, const vf *scale, const sweep *s) {
    if (element != REAL || s->clamps)
        EACH(i, form.abreast)
            results[i] = v_clamp(element == REAL ? results[i] : results[i] * *scale,
                                 v_splat(s->low), v_splat(s->high));
    if (count >= form.abreast)
        store_column(out, s->out_stride, results, form.abreast, element, s->zero);
    else
        EACH(i, form.abreast)
            if (i < count)
                store_column(out + i * s->out_stride, 0, results + i, 1, element, s->zero);
}

INLINE void slide_row(window_form form, const window_source *from, char *out,
                      const convlet_window *w, const sweep *s) {
    int x = 0;
    do {
        vf results[MAX_ABREAST];
        combine_windows(form, results, from, x, w);
#define STORE(element)                                                                             \
    store_results(form, element, results, w->out_width - x, out, from->constants + SCALE, s)
        FOR_STEPS(s->element, STORE)
        x += form.abreast, out += form.abreast * s->out_stride;
    } while (x < w->out_width);
}

INLINE void slide(window_form form, const convlet_window *window, const sweep *whole) {
    const convlet_window w = *window; /* copies that no store can alias */
    const sweep s = *whole;
    for (ptrdiff_t y = 0; y < s.rows; y++) {
        window_source from = s.source;
        from.rows += y * w.stride_h;
        char *out = s.out + y * w.out_width * s.out_stride;
        for (int plane = 0; plane < s.planes; plane++) {
            slide_row(form, &from, out, &w, &s);
            from.plane += s.plane_bytes, from.constants += s.plane_constants, out += s.out_step;
        }
    }
}

typedef void slider(const convlet_window *window, const sweep *s);

/* The forms that have loops of their own: how they combine, their size and their stride. */
#define FORMS(X)                                                                                   \
    X(WEIGHTED, 3, 1)                                                                              \
    X(WEIGHTED, 3, 2)                                                                              \
    X(WEIGHTED, 5, 1)                                                                              \
    X(WEIGHTED, 5, 2)                                                                              \
    X(WEIGHTED, 7, 1)                                                                              \
    X(WEIGHTED, ANY_WINDOW, 0) X(LARGEST, 3, 1) X(LARGEST, 3, 2) X(LARGEST, ANY_WINDOW, 0)
#define FORM(how, side, step, outputs)                                                             \
    {.combine = CONVLET_##how, .size = side, .stride = step, .abreast = outputs}
#define DEFINE_SLIDER(how, side, step, outputs)                                                    \
    static void slide_##how##_##side##_##step##_##outputs(const convlet_window *w,                 \
                                                          const sweep *s) {                        \
        slide((window_form)FORM(how, side, step, outputs), w, s);                                  \
    }
#define LIST_SLIDER(how, side, step, outputs)                                                      \
    {.form = FORM(how, side, step, outputs), .run = slide_##how##_##side##_##step##_##outputs},
#define DEFINE_SLIDERS(...) DEFINE_SLIDER(__VA_ARGS__, 7) DEFINE_SLIDER(__VA_ARGS__, 8)
#define LIST_SLIDERS(...) LIST_SLIDER(__VA_ARGS__, 7) LIST_SLIDER(__VA_ARGS__, 8)

FORMS(DEFINE_SLIDERS)
static const struct {
    window_form form;
    slider *run;
} sliders[] = {FORMS(LIST_SLIDERS)};

static bool fits(window_form form, const convlet_block *block) {
    const convlet_window *w = &block->window;
    bool same_square = w->kernel_h == form.size && w->kernel_w == form.size &&
                       w->stride_w == form.stride && w->dilation_h == 1 && w->dilation_w == 1;
    return form.combine == block->combine && form.abreast == block->abreast &&
           (same_square || form.size == ANY_WINDOW);
}

static slider *choose_slider(const convlet_block *block) {
    int i = 0;
    while (!fits(sliders[i].form, block))
        i++;
    return sliders[i].run;
}

/* One row of one plane, as `slide` left it in the buffer. */
typedef struct {
    const vf *sums;       /* and then zeros, up to a whole last group of TOGETHER */
    const float *factors; /* one for each pixel, or NULL */
    vf scale;
    char *out;
    int lanes;
} unfinished_row;

/* PLAIN promises whole vectors of reals that need no scaling. */
typedef enum { PLAIN, GENERAL } row_kind;

/* Scales, activates and stores one row, and returns the sum of what it stored. */
INLINE vtotal finish_row(row_kind row_kind, int kind, const convlet_block *block,
                         unfinished_row row) {
    const convlet_activation activation = block->activation;
    const convlet_view out = block->out;
    int width = block->window.out_width;
    vtotal sum = {0};
    for (int x = 0; x < width; x += TOGETHER) {
        vf values[TOGETHER];
        EACH(i, TOGETHER) {
            values[i] = row.sums[x + i];
            if (row_kind == GENERAL && row.factors && x + i < width)
                values[i] *= v_splat(row.factors[x + i]);
            if (row_kind == GENERAL)
                values[i] *= row.scale;
        }
        v_activate_each(values, TOGETHER, kind, &activation);
        convlet_element element = row_kind == PLAIN ? REAL : out.element;
        if (row_kind == PLAIN && x + TOGETHER <= width) {
            store_column(row.out, out.stride, values, TOGETHER, element, 0);
        } else {
            EACH(i, TOGETHER) {
                if (x + i < width)
                    store_steps(row.out + i * out.stride, values[i],
                                row_kind == PLAIN ? LANES : row.lanes, element, out.zero);
                else
                    values[i] = v_splat(0);
            }
        }
        sum = add_to_total(sum, values, TOGETHER);
        row.out += TOGETHER * out.stride;
    }
    return sum;
}

/* Computes the planes that `direct` describes, from channel `channel` on, through the buffer. */
static void slide_and_finish(slider *run, const sweep *direct, int channel,
                             const convlet_block *block, const depthwise_strip *strip,
                             const worker *self) {
    const convlet_window *w = &block->window;
    bool scaled = block->has_factors || w->in.element != REAL || block->out.element != REAL;
    sweep buffered = *direct;
    buffered.rows = 1, buffered.element = REAL, buffered.clamps = false;
    buffered.out = scratch(self, block->buffer_at), buffered.out_stride = VECTOR_BYTES;
    buffered.out_step = (w->out_width + TOGETHER) * VECTOR_BYTES;
    for (ptrdiff_t plane = 0; plane < direct->planes; plane++)
        EACH(i, TOGETHER - 1)
            ((vf *)(buffered.out + plane * buffered.out_step))[w->out_width + i] = v_splat(0);
    for (ptrdiff_t y = 0; y < direct->rows; y++, buffered.source.rows += w->stride_h) {
        run(w, &buffered);
        const float *factors = constant(self, block->factors);
        for (int plane = 0; plane < direct->planes; plane++) {
            int first = channel + plane * LANES;
            unfinished_row row = {
                .sums = (vf *)(buffered.out + plane * buffered.out_step),
                .factors = block->has_factors ? factors + (strip->top + y) * w->out_width : NULL,
                .scale = direct->source.constants[plane * direct->plane_constants + SCALE],
                .out =
                    direct->out + y * w->out_width * direct->out_stride + plane * direct->out_step,
                .lanes = min(LANES, w->channels - first),
            };
            vtotal sum;
#define FINISH_PLAIN(kind) sum = finish_row(PLAIN, kind, block, row)
            if (scaled || row.lanes < LANES)
                sum = finish_row(GENERAL, block->activation.kind, block, row);
            else
                FOR_ACTIVATION(&block->activation, FINISH_PLAIN)
            if (strip->totals) {
                vtotal *so_far = &strip->totals[(first - strip->channel) / LANES];
                *so_far = add_totals(*so_far, sum);
            }
        }
    }
}

void BASE_KERNEL(depthwise)(const convlet_block *block, const depthwise_strip *strip,
                            const worker *self) {
    const convlet_window *w = &block->window;
    int taps = block->combine == CONVLET_LARGEST ? 0 : w->kernel_h * w->kernel_w;
    const vf *constants = constant(self, block->weights);
    bool only_clamps = block->activation.kind == CONVLET_CLAMP && !block->has_factors &&
                       !strip->totals && (w->in.element == REAL) == (block->out.element == REAL);
    slider *run = choose_slider(block);
    sweep s = {
        .source = {.plane = strip->planes,
                   .rows = strip->rows,
                   .constants = constants + strip->channel / LANES * (FIRST_TAP + taps)},
        .rows = strip->bottom - strip->top,
        .planes = only_clamps ? strip->channels / LANES : 0,
        .plane_bytes = block->ring_plane,
        .plane_constants = FIRST_TAP + taps,
        .out = strip->out,
        .out_stride = block->out.stride,
        .out_step = LANES * element_bytes(block->out.element),
        .element = block->out.element,
        .zero = block->out.zero,
        .clamps = true,
        .low = block->activation.alpha,
        .high = block->activation.beta,
    };
    int done = s.planes;
    if (done)
        run(w, &s);
    s.planes = ceil_div(strip->channels, LANES) - done;
    if (s.planes) {
        s.source.plane += done * s.plane_bytes, s.source.constants += done * s.plane_constants;
        s.out += done * s.out_step;
        slide_and_finish(run, &s, strip->channel + done * LANES, block, strip, self);
    }
}
