/* Products. The output is cut into tiles; a thread computes one with a library and finishes it (bias, activation
 * or weight update) while it is still in the cache. */

enum {
    TINY_PRODUCT = 512,         /* multiplications for which a library call costs more than a plain loop */
    THREADED_PRODUCT = 1 << 18, /* multiplications that repay a thread */
    TILE_ELEMENTS = 1 << 18,    /* in a tile that is finished from the cache */
    TILE_ALIGNMENT = 16,
};

typedef struct {
    nerv_product_args args; /* with `c` set, to the weight for an update */
    int64_t tile_rows, tile_cols, tiles_across;
    real *buffers; /* a tile per thread, for results that need finishing */
    update_job update;
    bool *failed;
} product_job;

static void tiny_gemm(const nerv_product_args *args) {
    const nerv_matrix *a = args->a, *b = args->b, *c = args->c;
    int64_t a_row = args->transpose_a ? 1 : a->stride, a_inner = args->transpose_a ? a->stride : 1;
    int64_t b_col = args->transpose_b ? b->stride : 1, b_inner = args->transpose_b ? 1 : b->stride;
    int64_t inner = nerv_inner_size(args);
    for (int64_t i = 0; i < c->nrow; i++)
        for (int64_t j = 0; j < c->ncol; j++) {
            const elem *x = (const elem *)a->data + i * a_row, *y = (const elem *)b->data + j * b_col;
            real sum = 0, *result = real_row_of(c, i) + j;
            for (int64_t k = 0; k < inner; k++) sum += widen(x[k * a_inner]) * widen(y[k * b_inner]);
            *result = (real)args->alpha * sum + (args->beta != 0 ? (real)args->beta * *result : 0);
        }
}

/* Finishes `count` results from (row, col), which `sums` holds. */
static void finish_span(const product_job *job, int64_t row, int64_t col, real *sums, int64_t count) {
    const nerv_product_args *args = &job->args;
    if (args->update) {
        update_tile_row(&job->update, row, col, sums, count);
        return;
    }
    if (args->bias) {
        const real *bias = real_row_of(args->bias, 0) + col;
        for (int64_t j = 0; j < count; j++) sums[j] += bias[j];
    }
    store_activated(args, &(nerv_matrix){.data = sums, .nrow = 1, .ncol = count}, row, col);
}

static void multiply(const product_job *job, const nerv_product_args *part, int thread) {
    double terms = (double)(part->c->nrow * part->c->ncol) * (double)nerv_inner_size(part);
    if (part->a->type == ELEM_TYPE && terms <= TINY_PRODUCT) {
        tiny_gemm(part);
    } else if (!nerv_host_gemm(part, thread)) {
#pragma omp atomic write
        *job->failed = true;
    }
}

/* Sets `sums` to beta times the tile of c from (row, col). */
static void start_sums(const nerv_matrix *sums, const nerv_product_args *args, int64_t row, int64_t col) {
    real beta = (real)args->beta;
    for (int64_t i = 0; i < sums->nrow; i++) {
        real *sum = real_row_of(sums, i);
        if (beta == 0)
            memset(sum, 0, (size_t)sums->ncol * sizeof *sum);
        else if (args->c->type == ELEM_TYPE)
            for (int64_t j = 0; j < sums->ncol; j++) sum[j] = beta * widen(row_of(args->c, row + i)[col + j]);
        else
            for (int64_t j = 0; j < sums->ncol; j++) sum[j] = beta * real_row_of(args->c, row + i)[col + j];
    }
}

/* Computes the tile from (row, col) into `sums`, which is that part of c unless the job has buffers. */
static void sum_tile(const product_job *job, const nerv_matrix *sums, int64_t row, int64_t col, int thread) {
    const nerv_product_args *args = &job->args;
    nerv_product_part rows, tile;
    bool started = args->taps.count > 0 || (job->buffers && args->beta != 0);
    if (started) start_sums(sums, args, row, col);
    for (int64_t tap = 0; tap < args->taps.count; tap++)
        if (nerv_tap_product(&tile, args, tap, sums, row, col)) multiply(job, &tile.args, thread);
    if (args->taps.count > 0) return;
    nerv_slice_product(&rows, args, NERV_AXIS_ROWS, row, sums->nrow);
    nerv_slice_product(&tile, &rows.args, NERV_AXIS_COLUMNS, col, sums->ncol);
    tile.c = *sums, tile.args.beta = started ? 1 : args->beta;
    multiply(job, &tile.args, thread);
}

static void product_tiles(const void *context, int64_t begin, int64_t end, int thread) {
    const product_job *job = context;
    const nerv_matrix *c = job->args.c;
    for (int64_t t = begin; t < end; t++) {
        int64_t row = t / job->tiles_across * job->tile_rows, col = t % job->tiles_across * job->tile_cols;
        int64_t nrow = nerv_min(job->tile_rows, c->nrow - row), ncol = nerv_min(job->tile_cols, c->ncol - col);
        nerv_matrix sums = nerv_block(c, row, nrow, col, ncol);
        if (job->buffers)
            sums = nerv_wrap(c->device, REAL_TYPE, job->buffers + thread * job->tile_rows * job->tile_cols, nrow, ncol);
        sum_tile(job, &sums, row, col, thread);
        for (int64_t i = 0; i < nrow && job->buffers; i++) finish_span(job, row + i, col, real_row_of(&sums, i), ncol);
    }
}

/* Picks tiles so that each thread gets the same number, and returns how many there are. They are near square,
 * because the libraries repack a panel of each operand for every tile; but rather wide than tall, so that a thread
 * tends to meet the same frames from one layer to the next. */
static int64_t cut_into_tiles(product_job *job, bool cached) {
    const nerv_matrix *c = job->args.c;
    double worthwhile = (double)(c->nrow * c->ncol) * (double)nerv_inner_size(&job->args) / THREADED_PRODUCT;
    int64_t threads = worthwhile < c->device->info.threads ? nerv_max(1, (int64_t)worthwhile) : c->device->info.threads;
    int64_t tiles = nerv_round_up(cached ? nerv_ceil_div(c->nrow * c->ncol, TILE_ELEMENTS) : 1, threads);
    job->tile_rows = c->nrow, job->tile_cols = c->ncol, job->tiles_across = 1;
    if (tiles == 1) return 1;
    for (int64_t down = 1; down <= tiles; down++) {
        if (tiles % down != 0) continue;
        int64_t nrow = nerv_min(c->nrow, nerv_round_up(nerv_ceil_div(c->nrow, down), TILE_ALIGNMENT));
        int64_t ncol = nerv_min(c->ncol, nerv_round_up(nerv_ceil_div(c->ncol, tiles / down), TILE_ALIGNMENT));
        if (3 * nrow + ncol < 3 * job->tile_rows + job->tile_cols) job->tile_rows = nrow, job->tile_cols = ncol;
    }
    job->tiles_across = nerv_ceil_div(c->ncol, job->tile_cols);
    return nerv_ceil_div(c->nrow, job->tile_rows) * job->tiles_across;
}

/* A dense real copy of `m` at `data`. */
static nerv_matrix widened(const nerv_matrix *m, real *data) {
    nerv_matrix copy = nerv_wrap(m->device, REAL_TYPE, data, m->nrow, m->ncol);
    m->device->kernels[REAL_TYPE]->convert(&copy, m);
    return copy;
}

static void product(const nerv_product_args *args) {
    if (try_steady_product(args)) return;
    nerv_device *device = args->a->device;
    bool failed = false;
    product_job job;
    job.args = *args, job.buffers = NULL, job.failed = &failed;
    if (args->update) {
        job.update = update_job_for(args->update, NULL);
        if (is_skipped(&job.update.target)) return;
        job.args.c = args->update->weight, job.args.alpha = 1, job.args.beta = 0;
    }
    bool buffered = nerv_has_epilogue(args) || args->c->type != REAL_TYPE;
    int64_t tiles = cut_into_tiles(&job, buffered || args->taps.count > 0);

    /* A CPU without bf16 products multiplies float copies. */
    bool widens = ELEM_TYPE == NERV_BF16 && !device->info.fast_bf16 && nerv_inner_size(args) > 0;
    int64_t buffer_size = buffered ? nerv_min(tiles, device->info.threads) * job.tile_rows * job.tile_cols : 0;
    int64_t a_size = widens ? args->a->nrow * args->a->ncol : 0, b_size = widens ? args->b->nrow * args->b->ncol : 0;
    nerv_matrix a, b;
    if (buffered || widens) {
        real *scratch = nerv_scratch(device, (buffer_size + a_size + b_size) * (int64_t)sizeof(real));
        if (!scratch) return;
        if (buffered) job.buffers = scratch;
        if (widens) {
            a = widened(args->a, scratch + buffer_size), b = widened(args->b, scratch + buffer_size + a_size);
            job.args.a = &a, job.args.b = &b;
        }
    }
    nerv_parallel(device, product_tiles, &job, tiles, THREADED_PRODUCT);
    if (failed) nerv_device_fail(device, "oneDNN could not compute the product");
}
