/* Sums and maxima. Long sums are taken in blocks, whose results add up in double; the blocks do not depend on
 * the number of threads, so neither does the result. */

enum { SUM_ROWS = 128, SUM_COLUMNS = 1024, TOTAL_PARTS = 256 };

static double sum_of(const elem *x, int64_t count) {
    double sum;
    BLOCKED_SUM(sum, count, widen(x[j]));
    return sum;
}

NERV_INLINE real larger(real a, real b) { return a > b ? a : b; }

/* The largest element, or NaN if there is one. The last lanes overlap the ones before, which does a maximum no harm. */
static real max_of(const elem *x, int64_t count) {
    real lanes[LANES], max = (real)-INFINITY;
    if (count < LANES) {
        for (int64_t j = 0; j < count; j++) max = isnan(max) ? max : larger(max, widen(x[j]));
        return max;
    }
    real nans[LANES] = {0};
    for (int k = 0; k < LANES; k++) lanes[k] = max;
    for (int64_t start = 0; start < count; start += LANES) {
        const elem *next = x + nerv_min(start, count - LANES);
#pragma omp simd
        for (int k = 0; k < LANES; k++) {
            real value = widen(next[k]);
            lanes[k] = larger(value, lanes[k]);
            nans[k] += value != value ? 1 : 0;
        }
    }
#pragma GCC unroll 8
    for (int half = LANES / 2; half > 0; half /= 2)
        for (int k = 0; k < half; k++) lanes[k] = larger(lanes[k], lanes[k + half]);
    return sum_of_lanes(nans) > 0 ? (real)NAN : lanes[0];
}

NERV_INLINE bool is_max(real value, real max) { return (value == max) | (value != value); }

/* The first element that max_of could have given as `max`; -1 if there is none. */
static int64_t position_of_max(const elem *x, int64_t count, real max) {
    int64_t start = 0;
    for (; start + LANES <= count; start += LANES) {
        int found = 0;
#pragma GCC unroll 1 /* or it is unrolled before it can be vectorised */
        for (int k = 0; k < LANES; k++) found |= is_max(widen(x[start + k]), max) ? -1 : 0;
        if (found) break;
    }
    for (; start < count; start++)
        if (is_max(widen(x[start]), max)) return start;
    return -1;
}

static void sum_rows(const void *job, int64_t begin, int64_t end, int thread) {
    (void)thread;
    const operands *o = job;
    for (int64_t i = begin; i < end; i++) *real_row_of(o->dst, i) = (real)sum_of(row_of(o->src, i), o->src->ncol);
}

static void row_sum(const nerv_matrix *dst, const nerv_matrix *src) {
    nerv_parallel(dst->device, sum_rows, &(operands){.dst = dst, .src = src}, src->nrow, src->ncol);
}

static void max_rows(const void *job, int64_t begin, int64_t end, int thread) {
    (void)thread;
    const operands *o = job;
    for (int64_t i = begin; i < end; i++) {
        const elem *x = row_of(o->src, i);
        real max = *real_row_of(o->dst, i) = max_of(x, o->src->ncol);
        if (o->other) *real_row_of(o->other, i) = (real)position_of_max(x, o->src->ncol, max);
    }
}

static void row_max(const nerv_matrix *dst, const nerv_matrix *index, const nerv_matrix *src) {
    nerv_parallel(dst->device, max_rows, &(operands){.dst = dst, .src = src, .other = index}, src->nrow, src->ncol);
}

/* Sums `count` columns from `col`, at most SUM_COLUMNS of them. */
static void sum_column_strip(real *dst, const nerv_matrix *src, int64_t col, int64_t count) {
    double sums[SUM_COLUMNS];
    memset(sums, 0, (size_t)count * sizeof *sums);
    for (int64_t start = 0; start < src->nrow; start += SUM_ROWS) {
        memset(dst, 0, (size_t)count * sizeof *dst);
        int64_t i = start, stop = nerv_min(start + SUM_ROWS, src->nrow), stride = src->stride;
        for (; i + 4 <= stop; i += 4) { /* four rows for each store */
            const elem *x = row_of(src, i) + col;
#pragma omp simd
            for (int64_t j = 0; j < count; j++)
                dst[j] += (widen(x[j]) + widen(x[stride + j])) + (widen(x[2 * stride + j]) + widen(x[3 * stride + j]));
        }
        for (; i < stop; i++) {
            const elem *x = row_of(src, i) + col;
#pragma omp simd
            for (int64_t j = 0; j < count; j++) dst[j] += widen(x[j]);
        }
        for (int64_t j = 0; j < count; j++) sums[j] += dst[j];
    }
    for (int64_t j = 0; j < count; j++) dst[j] = (real)sums[j];
}

static void sum_columns(const void *job, int64_t row, int64_t col, int64_t count) {
    const operands *o = job;
    for (int64_t end = col + count; col < end; col += SUM_COLUMNS)
        sum_column_strip(real_row_of(o->dst, row) + col, o->src, col, nerv_min(SUM_COLUMNS, end - col));
}

static void column_sum(const nerv_matrix *dst, const nerv_matrix *src) {
    for_each_span(dst, true, sum_columns, &(operands){.dst = dst, .src = src}, src->nrow);
}

typedef struct {
    const nerv_matrix *src;
    bool squares;
    int64_t units, parts;
    double *sums; /* by part */
} total_job;

static void add_span(const void *job, int64_t row, int64_t col, int64_t count) {
    const total_job *part = job;
    const elem *x = row_of(part->src, row) + col;
    double sum = 0;
    if (part->squares) {
#pragma omp simd reduction(+ : sum)
        for (int64_t j = 0; j < count; j++) sum += (double)widen(x[j]) * widen(x[j]); /* floats' squares overflow */
    } else {
        sum = sum_of(x, count);
    }
    *part->sums += sum;
}

static void total_parts(const void *job, int64_t begin, int64_t end, int thread) {
    const total_job *all = job;
    for (int64_t p = begin; p < end; p++) {
        double sum = 0;
        total_job part = {.src = all->src, .squares = all->squares, .sums = &sum};
        span_job spans = {add_span, &part, all->src->ncol, all->src->nrow * all->src->ncol, nerv_is_dense(all->src)};
        run_spans(&spans, all->units * p / all->parts, all->units * (p + 1) / all->parts, thread);
        all->sums[p] = sum;
    }
}

static void total(const nerv_matrix *dst, const nerv_matrix *src, bool squares) {
    double sums[TOTAL_PARTS], sum = 0;
    int64_t size = src->nrow * src->ncol, parts = nerv_min(TOTAL_PARTS, nerv_ceil_div(size, 4 * SUM_BLOCK));
    total_job job = {src, squares, nerv_ceil_div(size, SPAN_UNIT), parts, sums};
    nerv_parallel(src->device, total_parts, &job, parts, size / parts);
    for (int64_t p = 0; p < parts; p++) sum += sums[p];
    *(double *)dst->data = sum;
}
