/* Activations, broadcast arithmetic and conversions, on floats or bytes in any mix. */
#include "activation.h"

enum { A, B, C, OUT, OPERANDS, ROW_AXIS = 4, COLUMN_AXIS = 5 };

/* A task's rectangle: the last two axes of the shape. */
typedef struct {
    char *at[OPERANDS];
    int rows, columns;
} patch;

INLINE vf apply(int op, vf a, vf b) {
    switch (op) {
    case CONVLET_ADD: return a + b;
    case CONVLET_SUB: return a - b;
    case CONVLET_MUL: return a * b;
    case CONVLET_DIV: return a / b;
    case CONVLET_MAX: return v_larger(a, b);
    case CONVLET_MIN: return -v_larger(-a, -b);
#ifndef WITH_HALF_LANES
    case CONVLET_POW: return KERNEL(power)(a, b);
#endif
    default: return v_select(a < v_splat(0), a * b, a);
    }
}

/* `types` is ALL_REALS or ALL_BYTES where that is known and no operand repeats along a row. */
enum { ALL_REALS, ALL_BYTES, ANY_TYPES };

INLINE vf fetch(int types, const convlet_view *view, const char *row, int step, int column, int n) {
    if (types == ALL_REALS)
        return v_load_n(row + REAL_BYTES * column, n);
    if (types == ALL_BYTES)
        return load_steps(row + column, n, CONVLET_UINT8, view->zero) * v_splat(view->scale);
    return step ? load_real(view, row + column * step, n) : v_splat(load_real(view, row, 1)[0]);
}

INLINE void compute(int op, int kind, int types, const convlet_elementwise *e, char *const *at,
                    int column, int n) {
    vf x = fetch(types, &e->a, at[A], e->strides[A][COLUMN_AXIS], column, n);
    if (op != CONVLET_COPY)
        x = apply(op, x, fetch(types, &e->b, at[B], e->strides[B][COLUMN_AXIS], column, n));
    if (types != ALL_BYTES && at[C])
        x += fetch(types, &e->c, at[C], e->strides[C][COLUMN_AXIS], column, n);
    x = v_activate(x, kind, &e->activation);
    if (types == ALL_REALS)
        v_store_n(at[OUT] + REAL_BYTES * column, x, n);
    else
        store_real(&e->out, at[OUT] + column * element_bytes(e->out.element), x, n);
}

INLINE void sweep(int op, int kind, int types, const convlet_elementwise *layer, const patch *p) {
    const convlet_elementwise e = *layer; /* a copy that no store can alias */
    for (ptrdiff_t row = 0; row < p->rows; row++) {
        char *at[OPERANDS];
        EACH(i, OPERANDS)
            at[i] = p->at[i] ? p->at[i] + row * e.strides[i][ROW_AXIS] : NULL;
        int column = 0, columns = p->columns;
        for (; column + LANES <= columns; column += LANES)
            compute(op, kind, types, &e, at, column, LANES);
        if (column < columns)
            compute(op, kind, types, &e, at, column, columns - column);
    }
}

#ifndef WITH_HALF_LANES
/* The sum of two tensors of bytes, as every 8-bit residual is: four vectors at a time, which lets
 * short vectors share their loads and stores. Gives the columns that it did. */
static int add_bytes_in_fours(const convlet_elementwise *layer, const patch *p) {
    const convlet_elementwise e = *layer; /* a copy that no store can alias */
    vf scale = v_splat(e.out.scale), least = v_splat((float)-e.out.zero), most = least + 255.0f;
    /* Dividing keeps the order, so one clamp serves for the activation and for the bytes. */
    vf low = v_clamp(e.activation.alpha / scale, least, most);
    vf high = v_clamp(e.activation.beta / scale, least, most);
    int columns = p->columns / (4 * LANES) * (4 * LANES);
    for (ptrdiff_t row = 0; row < p->rows; row++) {
        const char *in_a = p->at[A] + row * e.strides[A][ROW_AXIS];
        const char *in_b = p->at[B] + row * e.strides[B][ROW_AXIS];
        char *out = p->at[OUT] + row * e.strides[OUT][ROW_AXIS];
        for (ptrdiff_t column = 0; column < columns; column += 4 * LANES) {
            vf a[4], b[4];
            v_load_four_byte_steps(a, in_a + column, e.a.zero);
            v_load_four_byte_steps(b, in_b + column, e.b.zero);
            EACH(i, 4)
                a[i] = v_clamp((a[i] * e.a.scale + b[i] * e.b.scale) / scale, low, high);
            v_store_byte_row(out + column, a, 4, LANES, e.out.zero);
        }
    }
    return columns;
}

static void add_byte_tensors(const convlet_elementwise *e, patch p) {
    int done = add_bytes_in_fours(e, &p);
    p.at[A] += done, p.at[B] += done, p.at[OUT] += done, p.columns -= done;
    if (p.columns)
        sweep(CONVLET_ADD, CONVLET_CLAMP, ALL_BYTES, e, &p);
}

static void look_up(const convlet_elementwise *e, const patch *p, const uint8_t *table) {
    for (ptrdiff_t row = 0; row < p->rows; row++) {
        const uint8_t *in = (uint8_t *)p->at[A] + row * e->strides[A][ROW_AXIS];
        uint8_t *out = (uint8_t *)p->at[OUT] + row * e->strides[OUT][ROW_AXIS];
        ptrdiff_t column = 0, columns = p->columns;
#ifdef WITH_LOOK_UP
        column = look_up_vectors(out, in, columns, table);
#endif
        for (; column < columns; column++)
            out[column] = table[in[column]];
    }
}

/* Whether bytes are only copied. With an activation, the compiler would have made a table. */
static bool keeps_bytes(const convlet_elementwise *e) {
    return e->op == CONVLET_COPY && e->a.scale == e->out.scale && e->a.zero == e->out.zero;
}

static void copy_bytes(const convlet_elementwise *e, const patch *p) {
    for (ptrdiff_t row = 0; row < p->rows; row++)
        memcpy(p->at[OUT] + row * e->strides[OUT][ROW_AXIS],
               p->at[A] + row * e->strides[A][ROW_AXIS], (size_t)p->columns);
}
#endif

void KERNEL(elementwise)(const convlet_step *step, int task, worker *self) {
    const convlet_elementwise *e = &step->elementwise;
    const convlet_view *views[OPERANDS] = {&e->a, &e->b, &e->c, &e->out};
    int start[6];
    for (int axis = COLUMN_AXIS; axis >= 0; axis--) {
        int size = axis == COLUMN_AXIS ? e->task_columns : axis == ROW_AXIS ? e->task_rows : 1;
        int count = ceil_div(e->shape[axis], size);
        start[axis] = task % count * size, task /= count;
    }
    patch p = {.rows = min(e->task_rows, e->shape[ROW_AXIS] - start[ROW_AXIS]),
               .columns = min(e->task_columns, e->shape[COLUMN_AXIS] - start[COLUMN_AXIS])};
    bool reals = true, bytes = REAL == CONVLET_FLOAT32;
    for (int i = 0; i < OPERANDS; i++) {
        if (!(p.at[i] = locate(self, views[i], 0, 0)))
            continue;
        for (int axis = 0; axis <= COLUMN_AXIS; axis++)
            p.at[i] += (ptrdiff_t)start[axis] * e->strides[i][axis];
        reals &= e->strides[i][COLUMN_AXIS] == REAL_BYTES && views[i]->element == REAL;
        bytes &= e->strides[i][COLUMN_AXIS] == 1 && i != C;
    }

    bool clamp = e->activation.kind == CONVLET_CLAMP;
    if (reals && clamp && e->op == CONVLET_ADD)
        sweep(CONVLET_ADD, CONVLET_CLAMP, ALL_REALS, e, &p);
    else if (reals && clamp && e->op == CONVLET_MUL)
        sweep(CONVLET_MUL, CONVLET_CLAMP, ALL_REALS, e, &p);
#ifndef WITH_HALF_LANES
    else if (e->has_table)
        look_up(e, &p, constant(self, e->table));
    else if (bytes && keeps_bytes(e))
        copy_bytes(e, &p);
    else if (bytes && clamp && e->op == CONVLET_ADD)
        add_byte_tensors(e, p);
#endif
    else if (clamp && e->op == CONVLET_COPY)
        sweep(CONVLET_COPY, CONVLET_CLAMP, ANY_TYPES, e, &p);
    else
        sweep(e->op, e->activation.kind, ANY_TYPES, e, &p);
}
