/* Whatever moves data without arithmetic: transposing, slicing, shuffling and padding. */
#include "kernel.h"

INLINE void gather_row(size_t bytes, char *restrict out, const char *in, const int32_t *columns,
                       int count, uint32_t fill) {
    for (int c = 0; c < count; c++)
        memcpy(out + c * bytes, in && columns[c] >= 0 ? in + columns[c] : (char *)&fill, bytes);
}

void KERNEL(gather)(const convlet_step *step, int task, worker *self) {
    const convlet_gather *g = &step->gather;
    const int32_t *rows = constant(self, g->row_table), *columns = constant(self, g->column_table);
    for (int r = task * g->task_rows; r < min((task + 1) * g->task_rows, g->rows); r++) {
        const char *in = rows[r] >= 0 ? locate(self, &g->in, 0, 0) + rows[r] : NULL;
        char *out = locate(self, &g->out, r, 0);
        if (in && g->contiguous)
            memcpy(out, in + columns[0], (size_t)g->columns * (size_t)element_bytes(g->in.element));
        else if (element_bytes(g->in.element) == 1)
            gather_row(1, out, in, columns, g->columns, g->fill);
        else if (element_bytes(g->in.element) == 2)
            gather_row(2, out, in, columns, g->columns, g->fill);
        else
            gather_row(4, out, in, columns, g->columns, g->fill);
    }
}
