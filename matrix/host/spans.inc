/* Threading of element-wise work: a matrix's elements are shared out evenly, whatever its shape. */

/* Handles `count` elements from (row, col). If the operands are all dense, the span may run past the row's end. */
typedef void span_task(const void *job, int64_t row, int64_t col, int64_t count);

typedef struct {
    span_task *task;
    const void *job;
    int64_t ncol, size;
    bool dense;
} span_job;

enum { SPAN_UNIT = 64 }; /* threads part at multiples of this, so that they seldom share a cache line */

static void run_spans(const void *job, int64_t begin, int64_t end, int thread) {
    (void)thread;
    const span_job *spans = job;
    int64_t position = begin * SPAN_UNIT, left = nerv_min(end * SPAN_UNIT, spans->size) - position;
    int64_t row = position ? position / spans->ncol : 0, col = position - row * spans->ncol;
    for (; left > 0; row++, col = 0) {
        int64_t count = spans->dense ? left : nerv_min(left, spans->ncol - col);
        spans->task(spans->job, row, col, count);
        left -= count;
    }
}

static void for_each_span(const nerv_matrix *m, bool dense, span_task *task, const void *job, int64_t cost) {
    span_job spans = {task, job, m->ncol, m->nrow * m->ncol, dense};
    nerv_parallel(m->device, run_spans, &spans, nerv_ceil_div(spans.size, SPAN_UNIT), cost * SPAN_UNIT);
}

/* The job of most kernels. */
typedef struct {
    const nerv_matrix *dst, *src, *other;
    int64_t number;
} operands;
