/* The operators that need a whole row at once. Each works on a copy of the row, as floats. */
#include "activation.h"

typedef void row_function(const convlet_rowwise *layer, float *row);

enum { ROW_UNIT = 16 };

/* Fills a row up to a multiple of ROW_UNIT, in whole stores that later loads can follow. */
INLINE void pad_row(float *row, int count, float value) {
    for (int c = count / LANES * LANES; c < ceil_div(count, ROW_UNIT) * ROW_UNIT; c += LANES)
        v_store(row + c, v_select(v_lane_numbers() < count - c, v_load(row + c), v_splat(value)));
}

/* The copy is padded with zeros, and has as much room again behind it. */
INLINE void each_row(row_function *function, const convlet_rowwise *layer, int task,
                     const worker *self) {
    float *row = scratch(self, layer->row_at);
    const convlet_view source = layer->in, target = layer->out; /* which no store can alias */
    const float *scales = layer->affine ? constant(self, layer->scales) : NULL;
    const float *biases = constant(self, layer->biases);
    int columns = layer->columns, end = min((task + 1) * layer->task_rows, layer->rows);
    for (int r = task * layer->task_rows; r < end; r++) {
        const char *in = locate(self, &source, r, 0);
        char *out = locate(self, &target, r, 0);
        for (int c = 0; c < columns; c += LANES)
            v_store(row + c, load_real(&source, in + c * element_bytes(source.element),
                                       min(LANES, columns - c)));
        pad_row(row, columns, 0);
        function(layer, row);
        for (int c = 0; c < columns; c += LANES) {
            vf x = v_load(row + c);
            if (scales)
                x = x * v_load(scales + c) + v_load(biases + c);
            store_real(&target, out + c * element_bytes(target.element), x,
                       min(LANES, columns - c));
        }
    }
}

/* The sum, or sum of squares, of a row's differences from `centre`, with which it is padded. There
 * are sixteen partial sums whatever the vector width, so that every instruction set agrees. */
INLINE float row_total(const float *row, int count, float centre, bool squares) {
    union {
        vf vectors[ROW_UNIT / LANES];
        four fours[4];
    } partial = {0};
    for (int c = 0; c < count; c += ROW_UNIT)
        EACH(i, ROW_UNIT / LANES) {
            vf x = v_load(row + c + i * LANES) - centre;
            partial.vectors[i] += squares ? x * x : x;
        }
    const four *sums = partial.fours;
    four sum = (sums[0] + sums[1]) + (sums[2] + sums[3]);
    return (sum[0] + sum[1]) + (sum[2] + sum[3]);
}

static void softmax(const convlet_rowwise *layer, float *row) {
    int columns = layer->columns;
    float largest = row[0];
    for (int c = 1; c < columns; c++)
        largest = row[c] > largest ? row[c] : largest;
    if (layer->out.element ==
        CONVLET_UINT8) /* the vector form differs in its last bit with and without FMA */
        for (int c = 0; c < columns; c++)
            row[c] = expf(row[c] - largest);
    else
        for (int c = 0; c < columns; c += LANES)
            v_store(row + c, v_exp(v_load(row + c) - largest));
    pad_row(row, columns, 0);
    float sum = row_total(row, columns, 0, false);
    for (int c = 0; c < columns; c += LANES)
        v_store(row + c, v_load(row + c) / sum);
}

static void layer_norm(const convlet_rowwise *layer, float *row) {
    int columns = layer->columns;
    float mean = row_total(row, columns, 0, false) / (float)columns;
    pad_row(row, columns, mean);
    float scale = 1 / sqrtf(row_total(row, columns, mean, true) / (float)columns + layer->bias);
    for (int c = 0; c < columns; c += LANES)
        v_store(row + c, (v_load(row + c) - mean) * scale);
}

static void local_response_norm(const convlet_rowwise *layer, float *row) {
    int columns = layer->columns, padded = ceil_div(columns, LANES) * LANES;
    int reach = layer->before + layer->after;
    float *squares = memset(row + padded, 0, 4 * (size_t)(padded + reach));
    for (int c = 0; c < columns; c += LANES)
        v_store(squares + layer->before + c, v_load(row + c) * v_load(row + c));
    for (int c = 0; c < columns; c += LANES) {
        vf sum = v_splat(0);
        for (int i = 0; i <= reach; i++)
            sum += v_load(squares + c + i);
        vf base = sum * layer->alpha + layer->bias;
        vf divisor = layer->beta == 0.75f ? v_sqrt(base * v_sqrt(base))
                                          : KERNEL(power)(base, v_splat(layer->beta));
        v_store(row + c, v_load(row + c) / divisor);
    }
}

#define ROW_KERNEL(name)                                                                           \
    void KERNEL(name)(const convlet_step *step, int task, worker *self) {                          \
        each_row(name, &step->rowwise, task, self);                                                \
    }
ROW_KERNEL(softmax)
ROW_KERNEL(layer_norm)
ROW_KERNEL(local_response_norm)
