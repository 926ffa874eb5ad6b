/* Sums and maxima. Long sums are taken in blocks, whose results add up in double; the blocks do not depend on
 * the number of threads, so neither does the result. */

enum { SUM_BLOCK = 2048, SUM_ROWS = 128, SUM_COLUMNS = 1024, TOTAL_PARTS = 256 };

/* Sets the double `result` to the sum of `term` over j in [0, count). */
#define BLOCKED_SUM(result, count, term)                                                                               \
    do {                                                                                                               \
        (result) = 0;                                                                                                  \
        for (int64_t start = 0; start < (count); start += SUM_BLOCK) {                                                 \
            int64_t stop = nerv_min(start + SUM_BLOCK, count);                                                         \
            real block = 0;                                                                                            \
            _Pragma("omp simd reduction(+ : block)") for (int64_t j = start; j < stop; j++) block += (term);           \
            (result) += block;                                                                                         \
        }                                                                                                              \
    } while (0)

static double sum_of(const elem *x, int64_t count) {
    double sum;
    BLOCKED_SUM(sum, count, widen(x[j]));
    return sum;
}

/* The largest element, passing over NaN. */
static real max_of(const elem *x, int64_t count) {
    real max = (real)-INFINITY;
#pragma omp simd reduction(max : max)
    for (int64_t j = 0; j < count; j++) max = widen(x[j]) > max ? widen(x[j]) : max;
    return max;
}

/* The first NaN if there is one, or else the first element that equals `max`; -1 among no elements. */
static int64_t position_of_max(const elem *x, int64_t count, real max) {
    enum { BLOCK = 256 };
    int64_t first = -1;
    for (int64_t start = 0; start < count; start += BLOCK) {
        int64_t stop = nerv_min(start + BLOCK, count);
        int candidates = 0;
#pragma omp simd reduction(| : candidates)
        for (int64_t j = start; j < stop; j++) candidates |= !(widen(x[j]) < max);
        for (int64_t j = start; candidates && j < stop; j++) {
            if (isnan(widen(x[j]))) return j;
            if (first < 0 && widen(x[j]) == max) first = j;
        }
    }
    return first;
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
        int64_t position = position_of_max(x, o->src->ncol, max_of(x, o->src->ncol));
        *real_row_of(o->dst, i) = position < 0 ? (real)-INFINITY : widen(x[position]);
        if (o->other) *real_row_of(o->other, i) = (real)position;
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
        for (int64_t i = start; i < nerv_min(start + SUM_ROWS, src->nrow); i++) {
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
