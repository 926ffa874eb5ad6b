/* Products with steady weights, as in inference: those are multiplied from their packed copy. */
#include "matrix/generic/element.h"
#include "matrix/host/host.h"

#include "matrix/host/products/panels.h"
#include "matrix/host/products/products.h"

enum { BAND_ROWS = 144 }; /* that go through all the weights together, and stay in the second cache meanwhile */

typedef struct {
    const nerv_product_args *args;
    packed_weights weights;
    const char *rows; /* a, as words */
    int64_t pitch, band_rows;
    int64_t begin, end; /* of the rows that are computed */
    real *sums;         /* band_rows x PANEL for each thread */
} steady_job;

static bool is_steady(const nerv_product_args *args) {
    return args->steady && args->b->storage && !nerv_is_empty(args->b) && !args->transpose_a && !args->transpose_b &&
           !args->update && args->alpha == 1 && args->beta == 0 && args->c->type == ELEM_TYPE;
}

static void finish_panel_rows(const panel_product *p, int64_t row, int64_t count) {
    int64_t col = p->panel * PANEL, ncol = columns_in(p->panel, p->weights->width);
    nerv_matrix sums = {.data = p->sums + row * PANEL, .nrow = count, .ncol = ncol, .stride = PANEL};
    store_activated(p->context, &sums, p->first + row, col);
}

/* Each item is one panel for one band of rows. */
static void steady_panels(const void *context, int64_t begin, int64_t end, int thread) {
    const steady_job *job = context;
    const nerv_product_args *args = job->args;
    panel_product p = {.weights = &job->weights, .rows = job->rows, .height = args->a->nrow, .pitch = job->pitch};
    p.taps = args->taps.count > 0 ? args->taps : (nerv_taps){0};
    p.sums = job->sums + thread * job->band_rows * PANEL, p.sum_pitch = PANEL;
    p.finish = finish_panel_rows, p.context = args;
    for (int64_t item = begin; item < end; item++) {
        p.panel = item % job->weights.panels, p.next_panel = (item + 1) % job->weights.panels;
        p.first = job->begin + item / job->weights.panels * job->band_rows;
        p.count = nerv_min(job->band_rows, job->end - p.first);
        p.bias = args->bias ? real_row_of(args->bias, 0) + p.panel * PANEL : NULL;
        multiply_panel(&p);
    }
}

static void steady_product(const nerv_product_args *args, int64_t begin, int64_t end) {
    const nerv_matrix *a = args->a;
    steady_job job = {.args = args, .rows = a->data, .pitch = a->stride * (int64_t)sizeof(elem)};
    if (!find_packed(&job.weights, args->b, false, nerv_max(1, args->taps.count))) return;
    int64_t nrow = end - begin;
    job.begin = begin, job.end = end;
    job.band_rows = nerv_round_up(nerv_ceil_div(nrow, nerv_ceil_div(nrow, BAND_ROWS)), TILE_ROWS);
    int64_t sums_size = a->device->info.threads * job.band_rows * PANEL;
    int64_t words = is_in_words(a->ncol) ? 0 : job.weights.words;
    job.sums = nerv_scratch(a->device, (sums_size + a->nrow * words) * (int64_t)sizeof(real));
    if (!job.sums) return;
    if (words > 0) {
        for (int64_t i = 0; i < a->nrow; i++) pack_row(job.sums + sums_size + i * words, row_of(a, i), a->ncol);
        job.rows = (const char *)(job.sums + sums_size), job.pitch = words * (int64_t)sizeof(real);
    }
    int64_t items = nerv_ceil_div(nrow, job.band_rows) * job.weights.panels;
    nerv_parallel(a->device, steady_panels, &job, items, job.band_rows * args->b->nrow * PANEL / VECTOR_LANES);
}

bool try_steady_product(const nerv_product_args *args) {
    if (!is_steady(args)) return false;
    const nerv_matrix *c = args->c;
    int64_t margin = args->sums ? 0 : nerv_max(0, nerv_min(args->margin, (c->nrow - 1) / 2)), end = c->nrow - margin;
    if (!try_winograd_product(args, margin, end)) steady_product(args, margin, end);
    for (int64_t i = 0; i < 2 * margin; i++)
        memset(row_of(c, i < margin ? i : end + i - margin), 0, (size_t)c->ncol * sizeof(elem));
    return true;
}
