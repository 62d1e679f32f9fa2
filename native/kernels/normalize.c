/* The operators that need a whole row at once. Each works on a copy of the row, as floats. */
#include "activation.h"

typedef void row_function(const convlet_rowwise *layer, float *row);

/* The copy is padded to whole vectors with zeros, and has as much room again behind it. */
INLINE void each_row(row_function *function, const convlet_rowwise *layer, int task,
                     const worker *self) {
    float *row = scratch(self, layer->row_at);
    int columns = layer->columns, end = min((task + 1) * layer->task_rows, layer->rows);
    for (int r = task * layer->task_rows; r < end; r++) {
        const char *in = locate(self, &layer->in, r, 0);
        char *out = locate(self, &layer->out, r, 0);
        for (int c = 0; c < columns; c += LANES)
            v_store(row + c, load_real(&layer->in, in + c * element_bytes(&layer->in),
                                       min(LANES, columns - c)));
        for (int c = columns; c % LANES; c++)
            row[c] = 0;
        function(layer, row);
        for (int c = 0; c < columns; c += LANES)
            store_real(&layer->out, out + c * element_bytes(&layer->out), v_load(row + c),
                       min(LANES, columns - c));
    }
}

/* Sixteen partial sums, whatever the vector width, so that every instruction set agrees. */
INLINE float total(const float *row, int count, float centre, bool squares) {
    float sums[16] = {0};
    int c = 0;
    for (; c + 16 <= count; c += 16)
        for (int i = 0; i < 16; i++)
            sums[i] += (row[c + i] - centre) * (squares ? row[c + i] - centre : 1);
    for (int width = 8; width; width /= 2)
        EACH(i, width)
            sums[i] += sums[i + width];
    for (; c < count; c++)
        sums[0] += (row[c] - centre) * (squares ? row[c] - centre : 1);
    return sums[0];
}

static void softmax(const convlet_rowwise *layer, float *row) {
    int columns = layer->columns;
    float largest = row[0];
    for (int c = 1; c < columns; c++)
        largest = row[c] > largest ? row[c] : largest;
    if (layer->out.quantized) /* the vector form differs in its last bit with and without FMA */
        for (int c = 0; c < columns; c++)
            row[c] = expf(row[c] - largest);
    else
        for (int c = 0; c < columns; c += LANES)
            v_store(row + c, v_exp(v_load(row + c) - largest));
    float sum = total(row, columns, 0, false);
    for (int c = 0; c < columns; c += LANES)
        v_store(row + c, v_load(row + c) / sum);
}

static void layer_norm(const convlet_rowwise *layer, float *row) {
    int columns = layer->columns;
    float mean = total(row, columns, 0, false) / (float)columns;
    float scale = 1 / sqrtf(total(row, columns, mean, true) / (float)columns + layer->bias);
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
