/* Steady convolutions of three taps, by Winograd's F(2, 3): two rows that lie a step apart take four products in place
 * of six. With weights g0 to g2, and d0 to d3 the input rows that the two read,
 *   m0 = (d0 - d2) g0    m1 = (d1 + d2) (g0 + g1 + g2) / 2    m2 = (d2 - d1) (g0 - g1 + g2) / 2    m3 = (d1 - d3) g2
 * and the rows are m0 + m1 + m2 and m1 - m2 - m3. Neither takes a term from a row outside its own taps. */
#include "matrix/generic/element.h"
#include "matrix/host/host.h"

#include "matrix/host/products/panels.h"
#include "matrix/host/products/products.h"

enum {
    PARTS = 4,
    BAND_PAIRS = 72,  /* that go through all the weights together */
    LEAST_DEPTH = 64, /* below which the sums and differences cost what is saved */
    LONGEST_STEP = 6,
    FORM = INT32_MAX, /* for nerv_derived; no count of taps is as high */
};

typedef struct {
    const nerv_product_args *args;
    int64_t begin, end, depth, panels;
    real *weights;      /* panel by panel; in a panel, part by part */
    int64_t band_pairs; /* a multiple of the step, so that a band's rows lie together */
    real *memory;       /* `size` for each thread: each part's inputs, each part's sums, and the rows of those */
    int64_t pitch, size;
} winograd_job;

static void pack_parts(const void *context, int64_t begin, int64_t end, int thread) {
    (void)thread;
    const winograd_job *job = context;
    const nerv_matrix *b = job->args->b;
    const int64_t depth = job->depth, part = depth * PANEL;
    for (int64_t k = 0; k < depth; k++)
        for (int64_t panel = begin; panel < end; panel++) {
            const int64_t col = panel * PANEL, ncol = columns_in(panel, b->ncol);
            const real *g0 = real_row_of(b, k) + col, *g1 = g0 + depth * b->stride, *g2 = g1 + depth * b->stride;
            real *restrict dst = job->weights + panel * PARTS * part + k * PANEL;
            for (int64_t m = 0; m < PARTS && ncol < PANEL; m++) memset(dst + m * part, 0, PANEL * sizeof(real));
#pragma omp simd
            for (int64_t j = 0; j < ncol; j++) {
                dst[j] = g0[j], dst[3 * part + j] = g2[j];
                dst[part + j] = (g0[j] + g2[j] + g1[j]) / 2, dst[2 * part + j] = (g0[j] + g2[j] - g1[j]) / 2;
            }
        }
}

/* Of a pair's first row, from the band's. */
static int64_t offset_of(int64_t pair, int64_t step) { return pair + pair / step * step; }

/* `zeros` stands for the rows outside a. */
static void prepare_inputs(const winograd_job *job, real *inputs, const real *zeros, int64_t first, int64_t pairs) {
    const nerv_matrix *a = job->args->a;
    const nerv_taps taps = job->args->taps;
    const int64_t part = job->band_pairs * job->pitch, depth = job->depth;
    for (int64_t pair = 0; pair < pairs; pair++, inputs += job->pitch) {
        const real *d[PARTS];
        for (int64_t i = 0; i < PARTS; i++) {
            int64_t row = first + offset_of(pair, taps.step) + taps.first + i * taps.step;
            d[i] = row >= 0 && row < a->nrow ? real_row_of(a, row) : zeros;
        }
#pragma omp simd
        for (int64_t k = 0; k < depth; k++) {
            inputs[k] = d[0][k] - d[2][k], inputs[part + k] = d[1][k] + d[2][k];
            inputs[2 * part + k] = d[2][k] - d[1][k], inputs[3 * part + k] = d[1][k] - d[3][k];
        }
    }
}

static void multiply_parts(const winograd_job *job, real *sums, const real *inputs, int64_t pairs, int64_t panel) {
    const nerv_product_args *args = job->args;
    packed_weights w = {.taps = 1, .depth = job->depth, .words = job->depth, .panels = 1};
    w.width = columns_in(panel, args->c->ncol);
    const real *bias = args->bias ? real_row_of(args->bias, 0) + panel * PANEL : NULL;
    for (int64_t m = 0; m < PARTS; m++) {
        w.data = job->weights + (panel * PARTS + m) * job->depth * PANEL;
        panel_product p = {.weights = &w, .height = pairs, .count = pairs, .sum_pitch = PANEL};
        p.next_panel = m + 1 < PARTS || panel + 1 < job->panels;
        p.rows = (const char *)(inputs + m * job->band_pairs * job->pitch);
        p.pitch = job->pitch * (int64_t)sizeof(real);
        p.bias = m == 1 ? bias : NULL; /* the part that both rows add */
        p.sums = sums + m * job->band_pairs * PANEL;
        multiply_panel(&p);
    }
}

static void combine_parts(const winograd_job *job, real *rows, const real *sums, int64_t pairs, int64_t ncol) {
    const int64_t part = job->band_pairs * PANEL, step = job->args->taps.step;
    for (int64_t pair = 0; pair < pairs; pair++, sums += PANEL) {
        real *upper = rows + offset_of(pair, step) * PANEL, *lower = upper + step * PANEL;
#pragma omp simd
        for (int64_t j = 0; j < ncol; j++) {
            upper[j] = sums[j] + sums[part + j] + sums[2 * part + j];
            lower[j] = sums[part + j] - sums[2 * part + j] - sums[3 * part + j];
        }
    }
}

/* Each item is one panel for one band of rows. */
static void winograd_panels(const void *context, int64_t begin, int64_t end, int thread) {
    const winograd_job *job = context;
    const int64_t step = job->args->taps.step;
    real *zeros = job->memory + thread * job->size, *inputs = zeros + job->pitch;
    real *sums = inputs + PARTS * job->band_pairs * job->pitch, *rows = sums + PARTS * job->band_pairs * PANEL;
    memset(zeros, 0, (size_t)job->depth * sizeof(real));
    for (int64_t item = begin; item < end; item++) {
        int64_t panel = item % job->panels, first = job->begin + item / job->panels * 2 * job->band_pairs;
        int64_t nrow = nerv_min(2 * job->band_pairs, job->end - first);
        int64_t ncol = columns_in(panel, job->args->c->ncol);
        int64_t pairs = nrow / (2 * step) * step + nerv_min(nrow % (2 * step), step);
        if (item == begin || panel == 0) prepare_inputs(job, inputs, zeros, first, pairs);
        multiply_parts(job, sums, inputs, pairs, panel);
        combine_parts(job, rows, sums, pairs, ncol);
        nerv_matrix block = {.data = rows, .nrow = nrow, .ncol = ncol, .stride = PANEL};
        store_activated(job->args, &block, first, panel * PANEL);
    }
}

bool try_winograd_product(const nerv_product_args *args, int64_t begin, int64_t end) {
    nerv_device *device = args->a->device;
    const int64_t step = args->taps.step, depth = args->a->ncol, nrow = end - begin;
    if (args->a->type == NERV_BF16) return false; /* which is too coarse for the differences */
    if (args->taps.count != 3 || step < 1 || step > LONGEST_STEP || depth < LEAST_DEPTH) return false;
    winograd_job job = {args, begin, end, depth, .panels = nerv_ceil_div(args->c->ncol, PANEL)};
    const int64_t panel_size = PARTS * depth * PANEL;
    bool is_filled;
    job.weights = nerv_derived(args->b, FORM, job.panels * panel_size * (int64_t)sizeof(real), &is_filled);
    if (!job.weights) return true;
    if (!is_filled) nerv_parallel(device, pack_parts, &job, job.panels, panel_size);

    int64_t even_share = nerv_ceil_div(nrow, 2 * nerv_ceil_div(nrow, 2L * BAND_PAIRS));
    job.band_pairs = nerv_round_up(nerv_round_up(even_share, TILE_ROWS), step);
    job.pitch = nerv_round_up(depth, LINE);
    job.size = job.pitch + job.band_pairs * (PARTS * job.pitch + (PARTS + 2L) * PANEL);
    job.memory = nerv_scratch(device, device->info.threads * job.size * (int64_t)sizeof(real));
    if (job.memory)
        nerv_parallel(device, winograd_panels, &job, nerv_ceil_div(nrow, 2 * job.band_pairs) * job.panels,
                      job.band_pairs * panel_size / VECTOR_LANES);
    return true;
}
