/* Prepares the left side of a convolution's GEMM.
 *
 * A padded copy of the few input rows that a task needs costs little next to multiplying them,
 * and leaves the inner loop without a branch. The same copy widens bytes, applies a
 * squeeze-excite gate, undoes a channel shuffle, and interleaves an NCHW first layer's input. */
#include "conv.h"
#include "scaling.h"

/* How an element is copied. It is a constant in all of the INLINE functions. */
typedef enum { KEEP_REAL, NARROW_FLOAT, WIDEN_BYTE, OFFSET_BYTE } conversion;

INLINE conversion conversion_for(const convlet_conv *conv) {
    if (REAL == CONVLET_FLOAT16)
        return conv->window.in.element == REAL ? KEEP_REAL : NARROW_FLOAT;
    switch (conv->panels.format) {
    case CONVLET_F32:
    case CONVLET_F16_WEIGHTS:
    case CONVLET_SCALED_I16: return KEEP_REAL; /* the last is scaled afterwards */
    case CONVLET_I16: return WIDEN_BYTE;
    case CONVLET_I8: return OFFSET_BYTE;
    case CONVLET_F16:
    case CONVLET_F16_IN_PARTS: break;
    }
    __builtin_unreachable();
}

static const struct {
    int source, staged;
} element_sizes[] = {
    [KEEP_REAL] = {.source = REAL_BYTES, .staged = REAL_BYTES},
    [NARROW_FLOAT] = {.source = 4, .staged = REAL_BYTES},
    [WIDEN_BYTE] = {.source = 1, .staged = 2},
    [OFFSET_BYTE] = {.source = 1, .staged = 1},
};

INLINE int source_bytes(conversion how) { return element_sizes[how].source; }
INLINE int staged_bytes(conversion how) { return element_sizes[how].staged; }

INLINE void put(conversion how, char *restrict out, ptrdiff_t i, const char *restrict in,
                int zero) {
    switch (how) {
    case KEEP_REAL: ((real *)out)[i] = *(const real *)in; break;
    case NARROW_FLOAT: ((real *)out)[i] = (real) * (const float *)in; break;
    case WIDEN_BYTE: ((int16_t *)out)[i] = (int16_t)(*(const uint8_t *)in - zero); break;
    case OFFSET_BYTE: ((uint8_t *)out)[i] = *(const uint8_t *)in ^ I8_INPUT_OFFSET; break;
    }
}

INLINE void copy_run(conversion how, char *restrict out, const char *restrict in, ptrdiff_t count,
                     int zero) {
    ptrdiff_t i = 0;
#ifdef WITH_HALF_LANES /* the compiler does not vectorise this conversion */
    for (; how == NARROW_FLOAT && i + LANES <= count; i += LANES)
        v_store(out + i * REAL_BYTES, v_load_floats(in + 4 * i));
#endif
    for (; i < count; i++)
        put(how, out, i, in + i * source_bytes(how), zero);
}

INLINE void interleave(conversion how, char *restrict out, const char *restrict in, ptrdiff_t count,
                       int channels, ptrdiff_t plane, int zero) {
    ptrdiff_t i = 0;
#ifdef WITH_HALF_LANES
    for (; how == NARROW_FLOAT && channels == 3 && i + LANES <= count; i += LANES)
        v_store_interleaved(out + 3 * i * REAL_BYTES, v_load_floats(in + 4 * i),
                            v_load_floats(in + plane + 4 * i),
                            v_load_floats(in + 2 * plane + 4 * i));
#endif
    for (; i < count; i++)
        for (int c = 0; c < channels; c++)
            put(how, out, i * channels + c, in + c * plane + i * source_bytes(how), zero);
}

INLINE void copy_gated(char *out, const char *in, const char *gate, int channels) {
    ptrdiff_t at = 0, whole = channels / LANES * VECTOR_BYTES;
    _Pragma("GCC unroll 2") for (; at < whole; at += VECTOR_BYTES)
        v_store(out + at, v_load(in + at) * v_load(gate + at));
    int rest = channels % LANES;
    if (rest)
        v_store_part(out + at, v_load_part(in + at, rest) * v_load_part(gate + at, rest), rest);
}

INLINE void copy_pixels(conversion how, const convlet_conv *conv, char *out, const char *in,
                        int count, const worker *self) {
    const convlet_window *window = &conv->window;
    int channels = window->channels, zero = window->in.zero;
    ptrdiff_t stride = window->in.stride, pitch = channels * staged_bytes(how);
    const char *gate = how == KEEP_REAL ? locate(self, &conv->gate, 0, 0) : NULL;
    if (gate) {
        for (int i = 0; i < count; i++, in += stride, out += pitch)
            copy_gated(out, in, gate, channels);
    } else if (conv->picked) {
        const int32_t *picks = constant(self, conv->picks);
        for (int i = 0; i < count; i++, in += stride, out += pitch)
            for (int c = 0; c < channels; c++)
                put(how, out, c, in + picks[c], zero);
    } else if (window->plane && channels == 3) {
        interleave(how, out, in, count, 3, window->plane, zero); /* vectorised for three */
    } else if (window->plane) {
        interleave(how, out, in, count, channels, window->plane, zero);
    } else if (stride == channels * element_bytes(window->in.element)) {
        copy_run(how, out, in, (ptrdiff_t)count * channels, zero);
    } else {
        for (int i = 0; i < count; i++)
            copy_run(how, out + i * pitch, in + i * stride, channels, zero);
    }
}

/* Copies `count` pixels of row `y` from column `x` on, where any of them may be padding. */
NOINLINE void copy_span(const convlet_conv *conv, char *out, const char *in, int y, int x,
                        int count, const worker *self) {
    const convlet_window *window = &conv->window;
    conversion how = conversion_for(conv);
    size_t pitch = (size_t)window->channels * (size_t)staged_bytes(how);
    int blank = how == OFFSET_BYTE ? window->in.zero ^ I8_INPUT_OFFSET : 0;
    int before = y < 0 || y >= window->height ? count : min(max(-x, 0), count);
    int inside = max(min(count, window->width - x) - before, 0), after = count - before - inside;
    if (before)
        memset(out, blank, before * pitch);
    if (after)
        memset(out + (before + inside) * pitch, blank, after * pitch);
    if (!inside)
        return;
    out += before * pitch;
    in += ((ptrdiff_t)y * window->width + x + before) * window->in.stride;
    switch (how) {
    case KEEP_REAL: copy_pixels(KEEP_REAL, conv, out, in, inside, self); break;
    case NARROW_FLOAT: copy_pixels(NARROW_FLOAT, conv, out, in, inside, self); break;
    case WIDEN_BYTE: copy_pixels(WIDEN_BYTE, conv, out, in, inside, self); break;
    case OFFSET_BYTE: copy_pixels(OFFSET_BYTE, conv, out, in, inside, self); break;
    }
}

static void copy_patches(const convlet_conv *conv, const char *in, int first, int count,
                         const worker *self) {
    const convlet_window *w = &conv->window;
    int run = w->dilation_w == 1 ? w->kernel_w : 1;
    int run_bytes = run * w->channels * staged_bytes(conversion_for(conv));
    for (int i = 0; i < count; i++) {
        char *out = (char *)scratch(self, conv->staged_at) + (ptrdiff_t)i * conv->pitch;
        int y = (first + i) / w->out_width * w->stride_h - w->pad_top;
        int x = (first + i) % w->out_width * w->stride_w - w->pad_left;
        for (int ky = 0; ky < w->kernel_h; ky++)
            for (int kx = 0; kx < w->kernel_w; kx += run, out += run_bytes)
                copy_span(conv, out, in, y + ky * w->dilation_h, x + kx * w->dilation_w, run, self);
    }
}

/* The offset of each output pixel's patch, in an image of `width` pixels that starts at `top`. */
static void index_patches(const convlet_window *w, int32_t *rows, int first, int count, int top,
                          int width, int pitch) {
    for (int y = first / w->out_width, x = first % w->out_width; count > 0; y++, x = 0) {
        int run = min(count, w->out_width - x);
        int start = ((y * w->stride_h - top) * width + x * w->stride_w) * pitch;
        fill_offsets(rows, run, start, run > 1 ? w->stride_w * pitch : 0);
        rows += run, count -= run;
    }
}

/* The input rows that some patches cover, counted with the padding. */
typedef struct {
    int top, count;
} padded_rows;

static padded_rows rows_under(const convlet_window *w, int first, int count) {
    int top = first / w->out_width * w->stride_h;
    int last = (first + count - 1) / w->out_width * w->stride_h;
    return (padded_rows){.top = top, .count = last - top + (w->kernel_h - 1) * w->dilation_h + 1};
}

#ifdef WITH_SCALED_I16
/* Rows that are whole patches each get a scale of their own. */
static void scale_patches(const convlet_conv *conv, const char *patches, int count,
                          const worker *self) {
    const convlet_window *w = &conv->window;
    int32_t *rows = scratch(self, conv->rows_at);
    const char *gate = conv->staging == CONVLET_DIRECT ? locate(self, &conv->gate, 0, 0) : NULL;
    BASE_KERNEL(scale_rows)(&(rows_to_scale){.in = patches,
                                             .gate = gate,
                                             .rows = rows,
                                             .count = count,
                                             .depth = w->kernel_h * w->kernel_w * w->channels,
                                             .out = scratch(self, conv->scaled_at),
                                             .out_stride = conv->scaled_pitch,
                                             .scales = scratch(self, conv->row_facts_at),
                                             .scales_step = 4});
    fill_offsets(rows, count, 0, conv->scaled_pitch);
}

/* Patches that overlap share a scale, from the pixel with the largest norm in any of them. In a
 * block, the threads decide which patches are staged together, so there the whole input counts. */
static void scale_padded_copy(const convlet_conv *conv, const char *in, int first, int count,
                              worker *self) {
    const convlet_window *w = &conv->window;
    padded_rows under = rows_under(w, first, count);
    int top = conv->one_scale ? 0 : min(max(under.top - w->pad_top, 0), w->height - 1);
    int end = conv->one_scale ? w->height : min(under.top + under.count - w->pad_top, w->height);
    if (!conv->one_scale || self->longest < 0)
        self->longest =
            BASE_KERNEL(longest_pixel)(w, in, top * w->width, max(end - top, 0) * w->width);
    float step = BASE_KERNEL(scale_run)(scratch(self, conv->staged_at),
                                        (ptrdiff_t)under.count * w->padded_width * w->channels,
                                        self->longest * sqrt(w->kernel_h * w->kernel_w));
    int32_t *rows = scratch(self, conv->rows_at);
    float *scales = scratch(self, conv->row_facts_at);
    for (int i = 0; i < count; i++)
        rows[i] /= 2, scales[i] = step; /* every offset halves with the elements */
}
#endif

#if I8_DEPTH_UNIT
static void sum_patches(const convlet_conv *conv, const char *patches, int count,
                        const worker *self) {
    const int32_t *taps = constant(self, conv->taps), *rows = scratch(self, conv->rows_at);
    int32_t *sums = scratch(self, conv->row_facts_at);
    for (int i = 0; i < count; i++) {
        sums[i] = 0;
        for (int tap = 0; tap < conv->tap_count; tap++)
            sums[i] += sum_bytes(patches + rows[i] + taps[tap], conv->panels.depth);
    }
}
#endif

void KERNEL(stage)(const convlet_conv *conv, const char *in, int first, int count, worker *self) {
    const convlet_window *w = &conv->window;
    int32_t *rows = scratch(self, conv->rows_at);
    char *staged = scratch(self, conv->staged_at);
    switch (conv->staging) {
    case CONVLET_DIRECT: index_patches(w, rows, first, count, 0, w->width, w->in.stride); break;
    case CONVLET_STAGED: {
        padded_rows under = rows_under(w, first, count);
        for (ptrdiff_t i = 0; i < under.count; i++)
            copy_span(conv, staged + i * w->padded_width * conv->pitch, in,
                      under.top + (int)i - w->pad_top, -w->pad_left, w->padded_width, self);
        index_patches(w, rows, first, count, under.top, w->padded_width, conv->pitch);
        break;
    }
    case CONVLET_IM2COL:
        /* A pointwise layer comes as one long row, and its patches are its pixels. */
        if (w->height * w->kernel_h * w->kernel_w * w->stride_w == 1 && w->out_height == 1)
            copy_span(conv, staged, in, -w->pad_top, first - w->pad_left, count, self);
        else
            copy_patches(conv, in, first, count, self);
        fill_offsets(rows, count, 0, conv->pitch);
        break;
    }
#ifdef WITH_SCALED_I16
    if (conv->panels.format == CONVLET_SCALED_I16 && conv->staging == CONVLET_STAGED)
        scale_padded_copy(conv, in, first, count, self);
    else if (conv->panels.format == CONVLET_SCALED_I16)
        scale_patches(conv, conv->staging == CONVLET_DIRECT ? in : staged, count, self);
#endif
#if I8_DEPTH_UNIT
    if (conv->row_sums)
        sum_patches(conv, conv->staging == CONVLET_DIRECT ? in : staged, count, self);
#endif
}
