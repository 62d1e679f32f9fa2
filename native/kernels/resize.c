/* Pillow's antialiased filter, fused with the crop, the rotation and the normalisation.
 *
 * As in Pillow, each of the two passes rounds to whole levels and clips, which matters on sharp
 * edges. Source rows go through four at a time, interleaved so that one weight serves whole
 * vectors, into a ring just tall enough for the vertical filter. */
#include "convlet_resize.h"
#include "simd.h"

enum {
    PIXEL = 4,                  /* floats, the last unused */
    BAND_ROWS = 4,              /* filtered together */
    COLUMN = BAND_ROWS * PIXEL, /* floats in one column of a band */
    COLUMN_VECTORS = COLUMN / LANES,
    ROW_VECTORS = 4, /* that the vertical filter sums side by side */
};

typedef enum { COLOUR, GRAY, LUMA } reading;

INLINE int least(int a, int b) { return a < b ? a : b; }

INLINE float filter(float distance, int bicubic) {
    const float d = fabsf(distance);
    if (!bicubic)
        return d < 1 ? 1 - d : 0;
    if (d < 1)
        return (1.5f * d - 2.5f) * d * d + 1;
    return d < 2 ? ((-0.5f * d + 2.5f) * d - 4) * d + 2 : 0;
}

/* Every output gets the same number of taps, some perhaps zero, so that the loops are regular.
 * Photos come in endless sizes and this is a small part of the work, so nothing is cached. */
static void plan_axis(const convlet_resize_axis *axis, int bicubic) {
    const double stretch = axis->scale > 1 ? axis->scale : 1;
    const double support = (bicubic ? 2 : 1) * stretch;
    const float shrink = (float)(1 / stretch);
    for (int i = 0; i < axis->out; i++) {
        const double centre = axis->start + (i + 0.5) * axis->scale;
        const int reach = (int)(centre - support + 0.5);
        const int first = least(reach > 0 ? reach : 0, axis->length - axis->taps);
        const float offset = (float)(first + 0.5 - centre);
        float *weights = axis->weights + (size_t)i * axis->taps;
        double total = 0;
        for (int t = 0; t < axis->taps; t++) {
            weights[t] = filter((offset + (float)t) * shrink, bicubic);
            total += weights[t];
        }
        const float share = (float)(1 / total);
        for (int t = 0; t < axis->taps; t++)
            weights[t] *= share;
        axis->first[i] = first;
    }
}

/* Sums start just above zero, so that a fraction of 0.5 rounds up as it does in Pillow. */
INLINE vf empty_sum(void) { return v_splat(1.0f / 8192); }

/* Rounds a sum between the passes, unless its fraction is nearly 0.5. Pillow's fixed point may
 * round that either way, and a whole level of error here could become two in the result. */
INLINE vf to_level(vf sum) {
    const vf clipped = v_clamp(sum, v_splat(0), v_splat(255));
    const vf level = v_round(clipped), error = clipped - level;
    return v_select(error * error > v_splat(0.249f), clipped, level);
}

INLINE uint32_t read_pixel(const uint8_t *p, reading how) {
    if (how == COLOUR) {
        uint32_t pixel;
        memcpy(&pixel, p, sizeof pixel);
        return pixel;
    }
    const uint32_t level =
        how == GRAY ? p[0] : (19595u * p[0] + 38470u * p[1] + 7471u * p[2] + 32768) >> 16;
    return level * 0x01010101u;
}

INLINE void load_columns(float *column, const uint8_t *const rows[BAND_ROWS], int64_t step,
                         int left, int right, reading how) {
    for (int x = left; x < right; x++, column += COLUMN) {
        const int64_t at = x * step;
        uint32_t pixels[BAND_ROWS];
        EACH(r, BAND_ROWS)
            pixels[r] = read_pixel(rows[r] + at, how);
        EACH(v, COLUMN_VECTORS)
            v_store(column + v * LANES, v_load_u8(pixels + v * LANES / PIXEL));
    }
}

INLINE void load_band(const convlet_resize_job *job, int top, reading how) {
    const int left = job->x.first[0], right = job->x.first[job->x.out - 1] + job->x.taps;
    const uint8_t *rows[BAND_ROWS];
    EACH(r, BAND_ROWS)
        rows[r] = job->pixels + least(top + r, job->y.length - 1) * job->y.step;
    load_columns(job->band, rows, job->x.step, left, right, how);
}

/* From 1/64 levels, with the half for rounding already in. */
INLINE uint16_t clipped(int16_t fine) {
    const int16_t level = (int16_t)(fine >> 6), floored = level > 0 ? level : 0;
    return (uint16_t)(floored < 255 ? floored : 255);
}

/* As in OpenCV, luma below black is black. All of it fits 16 bits, so that compilers vectorise it
 * twice as wide. For that, a blue that would overflow is clamped first. */
INLINE void convert_pixel(uint16_t out[2], convlet_yuv_matrix m, uint8_t y, uint8_t u, uint8_t v) {
    const uint8_t black = (uint8_t)m.black,
                  above_black = (uint8_t)((y > black ? y : black) - black);
    const int16_t luma = (int16_t)(((uint16_t)(above_black * (uint8_t)m.luma) >> 1) + 32);
    const int16_t cb = (int16_t)(u - 128), cr = (int16_t)(v - 128);
    const int16_t red = (int16_t)(m.red_v * cr), green = (int16_t)(m.green_u * cb + m.green_v * cr);
    const int16_t blue = (int16_t)(m.blue_u * cb), room = (int16_t)(INT16_MAX - luma);
    out[0] = (uint16_t)(clipped((int16_t)(luma + red)) | clipped((int16_t)(luma + green)) << 8);
    out[1] = clipped((int16_t)(luma + (blue < room ? blue : room)));
}

/* Each chroma sample serves `group` pixels. */
INLINE void convert_groups(uint16_t *restrict out, convlet_yuv_matrix m, int groups, int group,
                           const uint8_t *y, int64_t step, const uint8_t *u, const uint8_t *v,
                           int64_t chroma_step) {
    for (int64_t i = 0; i < groups; i++) {
        const uint8_t cb = u[i * chroma_step], cr = v[i * chroma_step];
        convert_pixel(out + 2 * group * i, m, y[group * i * step], cb, cr);
        if (group == 2)
            convert_pixel(out + 4 * i + 2, m, y[(2 * i + 1) * step], cb, cr);
    }
}

/* The usual layouts have constant steps here, which become whole-vector loads. */
INLINE void convert_row(uint16_t *restrict out, convlet_yuv_matrix m, convlet_resize_axis axis,
                        int count, const uint8_t *y, const uint8_t *u, const uint8_t *v) {
    const int pairs = (count + 1) / 2;
    if (!axis.chroma_shift) /* down the columns of YUYV */
        convert_groups(out, m, count, 1, y, axis.step, u, v, axis.chroma_step);
    else if (axis.step == 1 && axis.chroma_step == 1) /* I420 */
        convert_groups(out, m, pairs, 2, y, 1, u, v, 1);
    else if (axis.step == 1 && axis.chroma_step == 2 && v == u + 1) /* NV12 */
        convert_groups(out, m, pairs, 2, y, 1, u, u + 1, 2);
    else if (axis.step == 2 && axis.chroma_step == 4 && u == y + 1 && v == y + 3) /* YUYV */
        convert_groups(out, m, pairs, 2, y, 2, y + 1, y + 3, 4);
    else
        convert_groups(out, m, pairs, 2, y, axis.step, u, v, axis.chroma_step);
}

INLINE int64_t chroma_at(convlet_resize_axis axis, int i) {
    return ((axis.chroma_offset + i) >> axis.chroma_shift) * axis.chroma_step;
}

/* Converts a short stretch of each row to colours, and loads those. Colours clip before they are
 * filtered, so the filter cannot run on the planes themselves. Whole pairs of pixels are read,
 * which a frame always has, even where a region begins or ends within one. */
NOINLINE void load_video_band(const convlet_resize_job *job, int top) {
    enum { STRETCH = 256 };
    const convlet_resize_axis across = job->x, down = job->y;
    const convlet_yuv_matrix matrix = job->yuv;
    const int left = across.first[0], right = across.first[across.out - 1] + across.taps;
    uint16_t colours[BAND_ROWS][2 * STRETCH];
    const int within_pair = (across.chroma_offset + left) & across.chroma_shift;
    for (int x = left - within_pair; x < right; x += STRETCH) {
        const int count = least(STRETCH, right - x);
        const uint8_t *rows[BAND_ROWS];
        for (int r = 0; r < BAND_ROWS; r++) {
            const int row = least(top + r, down.length - 1);
            const uint8_t *const y = job->pixels + row * down.step + x * across.step;
            const int64_t at = chroma_at(down, row) + chroma_at(across, x);
            convert_row(colours[r], matrix, across, count, y, job->u + at, job->v + at);
            rows[r] = (const uint8_t *)colours[r];
        }
        const int skipped = x < left;
        float *const column = job->band + (size_t)(x + skipped - left) * COLUMN;
        if (job->to_gray)
            load_columns(column, rows, PIXEL, skipped, count, LUMA);
        else
            load_columns(column, rows, PIXEL, skipped, count, COLOUR);
    }
}

NOINLINE void filter_band(const convlet_resize_job *job, float *const rows[BAND_ROWS]) {
    const convlet_resize_axis axis = job->x;
    const float *const band = job->band, *weights = axis.weights;
    const int left = axis.first[0];
    for (int x = 0; x < axis.out; x++, weights += axis.taps) {
        const float *column = band + (size_t)(axis.first[x] - left) * COLUMN;
        vf sums[COLUMN_VECTORS];
        EACH(v, COLUMN_VECTORS)
            sums[v] = empty_sum();
        for (int t = 0; t < axis.taps; t++, column += COLUMN)
            EACH(v, COLUMN_VECTORS)
                sums[v] = v_fma(v_load(column + v * LANES), v_splat(weights[t]), sums[v]);
        float levels[COLUMN];
        EACH(v, COLUMN_VECTORS)
            v_store(levels + v * LANES, to_level(sums[v]));
        EACH(r, BAND_ROWS)
            memcpy(rows[r] + x * PIXEL, levels + r * PIXEL, PIXEL * sizeof(float));
    }
}

/* Row r of the source lies at r % ring_rows in the ring. */
NOINLINE void filter_ring(const convlet_resize_job *job, int y, int ring_rows, size_t row_floats) {
    const int taps = job->y.taps, first_slot = job->y.first[y] % ring_rows;
    const float *const ring = job->ring, *const weights = job->y.weights + (size_t)y * taps;
    uint8_t *const row = job->row;
    for (size_t at = 0; at < row_floats; at += ROW_VECTORS * LANES) {
        vf sums[ROW_VECTORS];
        EACH(v, ROW_VECTORS)
            sums[v] = empty_sum();
        for (int t = 0, slot = first_slot; t < taps; t++) {
            const float *levels = ring + slot * row_floats + at;
            EACH(v, ROW_VECTORS)
                sums[v] = v_fma(v_load(levels + v * LANES), v_splat(weights[t]), sums[v]);
            if (++slot == ring_rows)
                slot = 0;
        }
        EACH(v, ROW_VECTORS)
            v_store_u8(row + at + v * LANES, sums[v]);
    }
}

/* One table lookup normalises and encodes, exactly, for every type of input. */
INLINE void write_row(const convlet_resize_job *job, int y, size_t size) {
    const size_t width = job->x.out, channels = job->channels;
    const size_t step = job->x.out_step * size;
    for (size_t c = 0; c < channels; c++) {
        const uint8_t *levels = job->row + job->order[c];
        const char *table = (const char *)job->tables + 256 * c * size;
        const size_t start = c * job->channel_step + (size_t)y * job->y.out_step;
        char *out = (char *)job->output + start * size;
#pragma GCC unroll 8
        for (size_t x = 0; x < width; x++)
            memcpy(out + x * step, table + levels[x * PIXEL] * size, size);
    }
}

void KERNEL(resize)(const convlet_resize_job *job) {
    plan_axis(&job->x, job->bicubic);
    plan_axis(&job->y, job->bicubic);
    const int ring_rows = job->y.taps + BAND_ROWS - 1;
    const size_t row_floats = (size_t)(job->x.out + 15) / 16 * 16 * PIXEL;
    memset(job->ring, 0, ring_rows * row_floats * sizeof(float)); /* rows' ends are never written */

    for (int y = 0, next = job->y.first[0]; y < job->y.out; y++) {
        for (; next < job->y.first[y] + job->y.taps; next += BAND_ROWS) {
            if (job->u)
                load_video_band(job, next);
            else if (job->pixel_bytes == 1)
                load_band(job, next, GRAY);
            else if (job->to_gray)
                load_band(job, next, LUMA);
            else
                load_band(job, next, COLOUR);
            float *rows[BAND_ROWS];
            EACH(r, BAND_ROWS)
                rows[r] = job->ring + (next + r) % ring_rows * row_floats;
            filter_band(job, rows);
        }
        filter_ring(job, y, ring_rows, row_floats);
        if (job->element_bytes == 4)
            write_row(job, y, 4);
        else if (job->element_bytes == 2)
            write_row(job, y, 2);
        else
            write_row(job, y, 1);
    }
}
