/* The native library's interface. cffi reads this file with its preprocessor lines dropped.
 *
 * Python validates and C trusts: every size and offset here was checked when the plan was made.
 * A plan holds offsets in bytes, never pointers. Fields named `*_at` are offsets into the
 * thread's scratch space, and other int64_t fields without a comment are offsets into the plan's
 * constants.
 *
 * The kernels' terms:
 *
 *   real      A float32 or float16 value, as opposed to a quantised one
 *   halves    Float16 values
 *   steps     For an integer element, units of its scale. (A plan's step is one kernel call.)
 *   tile      The rows and columns of a GEMM whose sums are held in registers
 *   panel     The packed weights for one tile's columns. A bare one has no biases
 *   word      The bytes of an input row that are multiplied with one vector of weights
 *   slice     Sixteen bytes of words, which one turn of the inner loop takes
 *   tap       One place that a window reads: a pixel or, for a GEMM, a run of adjacent pixels
 *   staging   Copying a task's input to scratch space, padded and converted
 *   part      Some of a sum's products, which are added up before the next
 *   cell      A square of the image that Winograd or the FFT transforms
 *   position  One element of a transformed cell. Each position has a GEMM over the channels
 *   block     A depthwise or pooling layer, fused with the convolutions before and after it
 *   strip     The output rows that go through a block or a chain together
 *   chunk     The vectors of channels that go through a block together
 *   ring      A block's circular buffer of input rows
 *   phase     One layer's share of a fused step, which is timed separately
 */
#ifndef CONVLET_H
#define CONVLET_H

#include <stdint.h>

#include "convlet_resize.h"

enum { CONVLET_NOWHERE, CONVLET_ARENA, CONVLET_CONSTANTS, CONVLET_INPUT, CONVLET_SCRATCH };

/* What a view's rows are made of. Signed bytes are kept as unsigned ones, 128 higher. */
typedef enum { CONVLET_FLOAT32, CONVLET_FLOAT16, CONVLET_UINT8, CONVLET_INT16 } convlet_element;

/* What a GEMM multiplies. Each has a file in kernels/gemm. */
typedef enum {
    CONVLET_F32,
    CONVLET_I16,
    CONVLET_I8,
    CONVLET_SCALED_I16,
    CONVLET_F16,
    CONVLET_F16_IN_PARTS,
    CONVLET_F16_WEIGHTS
} convlet_format;
enum { CONVLET_FORMAT_COUNT = 7 };

/* The L2 norm to which CONVLET_SCALED_I16 scales a row. It leaves room for rounding errors. */
enum { CONVLET_INPUT_LENGTH = 32700 };

enum {
    CONVLET_CLAMP,
    CONVLET_LEAKY_RELU,
    CONVLET_HARD_SIGMOID,
    CONVLET_HARD_SWISH,
    CONVLET_SIGMOID,
    CONVLET_SILU,
    CONVLET_TANH,
    CONVLET_GELU,
    CONVLET_GELU_TANH,
    CONVLET_ERF,
    CONVLET_ELU,
    CONVLET_SOFTPLUS,
    CONVLET_EXP,
    CONVLET_LOG,
    CONVLET_SQRT,
    CONVLET_ABS,
    CONVLET_ROUGH_SILU, /* see kernels/rough_functions.h */
    CONVLET_ROUGH_GELU
};

enum {
    CONVLET_COPY,
    CONVLET_ADD,
    CONVLET_SUB,
    CONVLET_MUL,
    CONVLET_DIV,
    CONVLET_MAX,
    CONVLET_MIN,
    CONVLET_POW,
    CONVLET_PRELU
};

/* Where a convolution's GEMM reads: the input itself, a padded copy of it, or whole patches. */
typedef enum { CONVLET_DIRECT, CONVLET_STAGED, CONVLET_IM2COL } convlet_staging;

/* How a depthwise or pooling layer makes one value of a window. */
typedef enum { CONVLET_WEIGHTED, CONVLET_LARGEST } convlet_combine;

typedef enum { CONVLET_WINOGRAD, CONVLET_FFT } convlet_transform;

/* Rows (pixels) of reals, or of integers that stand for (stored - zero) * scale. */
typedef struct {
    int64_t offset;
    int32_t space;
    int32_t stride; /* bytes from one row to the next */
    convlet_element element;
    int32_t zero;
    float scale;
} convlet_view;

/* A layer with a quantised output has a clamp here, in steps from the output's zero point. */
typedef struct {
    int32_t kind;
    float alpha, beta;
} convlet_activation;

typedef struct {
    convlet_view in;
    int32_t height, width, channels;
    int32_t plane; /* bytes from one channel to the next if the input is NCHW, else 0 */
    int32_t kernel_h, kernel_w, stride_h, stride_w, dilation_h, dilation_w, pad_top, pad_left;
    int32_t out_height, out_width;
    int32_t padded_width; /* pixels in a row of the padded copy */
} convlet_window;

/* Weights packed in panels of `vectors` vectors of columns; the last may be narrower. A panel
 * starts with a header: rows of biases and whatever else its format needs for each column.
 * This one is three vectors wide, in the order of memory. A tile reads it once, top to bottom:
 *
 *              vector 0   vector 1   vector 2
 *   header   [ biases   | biases   | biases   ]  and rows of scales or zero points, by format
 *   word 0   [ weights  | weights  | weights  ]  times word 0 of each of the tile's rows
 *   word 1   [ weights  | weights  | weights  ]  times word 1, and so on
 */
typedef struct {
    int64_t weights;
    convlet_format format;
    int32_t columns, vectors;
    int32_t depth;        /* bytes that a row holds for each tap */
    int32_t vector_bytes; /* of one vector of columns, from its bias to its last weight */
} convlet_panels;

/* A task is `task_pixels` by `task_panels` panels of one group. */
typedef struct {
    convlet_window window; /* `channels` counts one group's, or one part's */
    convlet_panels panels;
    convlet_view out, residual, gate; /* the gate scales each input channel */
    convlet_activation activation;
    int64_t taps;  /* int32 offsets from a patch's first byte */
    int64_t picks; /* with `picked`: int32 offsets of the input's channels from its pixel */
    convlet_staging staging;
    int32_t tap_count, groups, picked;
    int32_t parts;    /* of the channels, which a task adds up in turn. They are packed as groups */
    int32_t pitch;    /* bytes from one staged pixel, or patch, to the next */
    int32_t row_sums; /* whether the weights have zero points to correct for */
    int32_t task_pixels, task_panels;
    int32_t scaled_pitch; /* with CONVLET_SCALED_I16: `pitch` for the rows at `scaled_at` */
    int32_t one_scale;    /* whether one scale serves the whole input, not just one task's rows */
    int64_t staged_at, scaled_at, rows_at, outs_at;
    int64_t row_facts_at; /* the sum or the scale of each row */
} convlet_conv;

/* Depthwise convolution or pooling, with the convolutions before and after it if they have
 * columns. A task is `strip` output rows by `task_chunks` chunks of `chunk` vectors. */
typedef struct {
    convlet_conv expand, project;
    convlet_window window;
    convlet_view out, sums; /* `sums` gets each strip's total, per channel */
    convlet_activation activation;
    int64_t weights; /* for each vector of channels: bias, scale, then the taps */
    int64_t factors; /* with `has_factors`: a float for each output pixel */
    convlet_combine combine;
    int32_t has_factors, strip, chunk, task_chunks;
    int32_t abreast; /* outputs of a row that are computed together: 7 or 8 */
    int32_t ring_rows, ring_chunks, ring_plane; /* the last in bytes */
    int64_t ring_at, buffer_at, rows_at, totals_at;
} convlet_block;

/* Winograd or FFT: transform square cells of the image, do one GEMM for each of their
 * positions, and transform back. A task is `task_cells` by `task_panels` panels. Where the
 * transforms are steps of their own, a task of theirs is a cell, and one between them a position.
 */
typedef struct {
    convlet_window window;
    convlet_panels panels; /* bare ones, ordered by task, then position */
    convlet_view out, residual;
    convlet_view spectra, products; /* in the arena if they outlast a step, else in scratch */
    convlet_activation activation;
    int64_t biases, scales, twiddles;
    convlet_transform transform;
    int32_t size, cell_h, cell_w; /* a cell's side in the input, and its outputs */
    int32_t positions, task_cells, task_panels;
    int32_t spectra_step, products_step; /* bytes from one position to the next */
    int32_t cell_scales; /* with CONVLET_SCALED_I16: bytes from a position's rows to their scales */
    /* With `compact`, the plan has only nine values for each weight, and a task expands its
     * own to `weights_at`, with each position `weights_step` bytes after the last. */
    int32_t compact, weights_step;
    int64_t weights_at, rows_at, outs_at, work_at, blank_at;
} convlet_spectral;

/* out = activation(a op b + c), over `shape` with the strides (in bytes) of a, b, c and out. */
typedef struct {
    convlet_view a, b, c, out;
    convlet_activation activation;
    int64_t table; /* with `has_table`: 256 bytes that replace all the arithmetic */
    int32_t op, has_table, task_rows, task_columns;
    int32_t shape[6], strides[4][6];
} convlet_elementwise;

/* out[r][c] = in[row_table[r] + column_table[c]], or `fill` where either is negative. */
typedef struct {
    convlet_view in, out;
    int64_t row_table, column_table;
    int32_t rows, columns, task_rows, contiguous;
    uint32_t fill;
} convlet_gather;

/* Sums, or takes the largest of, each `count` rows. */
typedef struct {
    convlet_view in, out;
    int32_t op, count, columns, task_columns;
    float factor;
} convlet_reduce;

/* Softmax, layer normalisation and local response normalisation. */
typedef struct {
    convlet_view in, out;
    int32_t rows, columns, task_rows, before, after;
    float alpha, beta, bias;
    int32_t affine;
    int64_t scales, biases; /* with `affine`: a float for each column, in whole vectors */
    int64_t row_at;
} convlet_rowwise;

/* The right side of a product of computed matrices. A task packs it into scratch space. */
typedef struct {
    convlet_view in;
    convlet_panels panels; /* bare ones, whose `weights` are in scratch space */
    int32_t depth;         /* in elements */
    int32_t transposed;    /* whether a row of `in` is a column of the product */
    int64_t work_at;
} convlet_factor;

/* out = left x right; or, where `values` has columns, softmax(scale * that + bias) x values.
 * A task is `task_rows` rows of one matrix. */
typedef struct {
    convlet_view left, bias, out;
    convlet_factor right, values;
    int64_t offsets; /* for each matrix, int32 offsets into left, right, values, bias and out */
    int32_t rows, task_rows;
    float scale;
    int64_t products_at, mixed_at, scaled_at, rows_at, outs_at, scales_at, factors_at;
} convlet_product;

/* Layers that go through the image in strips. A task is one strip: it runs `members` steps whole,
 * one after the other. Those of the first strip start `first` steps after this one. */
typedef struct {
    int32_t first, members;
} convlet_chain;

enum { CONVLET_MAX_PHASES = 5, CONVLET_MAX_IMAGES = 8 };

typedef struct {
    int32_t kernel, tasks; /* a chain has no kernel: -1 */
    convlet_element real;  /* what the kernel computes in */
    int32_t has_halves;    /* whether any of its views is of float16 */
    int32_t together;      /* whether each task runs on every image before the next task starts */
    int32_t backwards;     /* whether each thread takes its share of the tasks last first */
    int32_t layers[CONVLET_MAX_PHASES]; /* which layer each phase's time goes to, or -1 */
    union {
        convlet_chain chain;
        convlet_conv conv;
        convlet_block block;
        convlet_spectral spectral;
        convlet_product product;
        convlet_elementwise elementwise;
        convlet_gather gather;
        convlet_reduce reduce;
        convlet_rowwise rowwise;
    };
} convlet_step;

/* A number format, as one instruction set multiplies it. */
typedef struct {
    convlet_element input; /* of the rows that it reads */
    int32_t input_offset;  /* what it subtracts from unsigned bytes */
    int32_t lowest_weight; /* the lowest 8-bit weight that it supports */
    int32_t lanes;         /* columns in a vector */
    int32_t tile_rows[8];  /* the tallest tile that is 1 to 8 vectors wide */
    int32_t depth_unit;    /* a row's elements are taken this many at a time */
    int32_t lane_run;      /* and this many weights of one column lie side by side */
    float words_per_cycle; /* multiply-adds of a vector, on a core that issues two of floats */
} convlet_format_info;

typedef struct convlet_pool convlet_pool;

/* One plan on a few images. All memory is the caller's, aligned to 64 bytes, except `inputs`. */
typedef struct {
    int32_t isa, step_count, layer_count, threads, images;
    const convlet_step *steps;
    const char *constants, *inputs[CONVLET_MAX_IMAGES];
    char *arena, *scratch, *control;
    int64_t arena_bytes;   /* for each image */
    int64_t scratch_bytes; /* for each image and thread */
    double *seconds;       /* for each image and layer */
} convlet_job;

/* The instruction sets in this build are numbered from the slowest, so a set's number depends on
 * the build. Past the last set or kernel, its name is NULL. */
const char *convlet_isa_name(int isa);
const char *convlet_kernel_name(int kernel);
int convlet_isa_supported(int isa);

/* NULL if the instruction set lacks the format. */
const convlet_format_info *convlet_describe_format(int isa, convlet_format format);

convlet_pool *convlet_pool_new(void);
void convlet_pool_free(convlet_pool *pool);
int64_t convlet_control_bytes(int steps, int threads, int images);

/* Gives 1 if a result overflowed in a step that `has_halves`, and otherwise 0. */
int convlet_run(convlet_pool *pool, const convlet_job *job);

void convlet_resize(int isa, const convlet_resize_job *job);

/* Multiply-adds per second of one core, with every operand in a register. */
double convlet_peak(int isa, convlet_format format);

#endif
