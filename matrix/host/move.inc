/* Kernels that place elements: fills, conversions, transposition and row shuffles. */

typedef struct {
    const nerv_matrix *dst;
    elem value;
} fill_job;

static void fill_span(const void *job, int64_t row, int64_t col, int64_t count) {
    const fill_job *fill = job;
    elem *dst = row_of(fill->dst, row) + col, value = fill->value;
    for (int64_t j = 0; j < count; j++) dst[j] = value;
}

static void fill(const nerv_matrix *dst, double value) {
    for_each_span(dst, nerv_is_dense(dst), fill_span, &(fill_job){dst, narrow((real)value)}, 1);
}

NERV_INLINE void convert_from(nerv_type type, elem *dst, const void *src, int64_t count) {
    if (type == ELEM_TYPE)
        memcpy(dst, src, (size_t)count * sizeof *dst);
    else
        for (int64_t j = 0; j < count; j++) dst[j] = narrow((real)nerv_read_as(type, src, j));
}

static void convert_span(const void *job, int64_t row, int64_t col, int64_t count) {
    const operands *o = job;
    elem *dst = row_of(o->dst, row) + col;
    const void *src = nerv_at(o->src, row, col);
    switch (o->src->type) {
    case NERV_FLOAT: convert_from(NERV_FLOAT, dst, src, count); break;
    case NERV_DOUBLE: convert_from(NERV_DOUBLE, dst, src, count); break;
    case NERV_BF16: convert_from(NERV_BF16, dst, src, count); break;
    default: convert_from(NERV_INT, dst, src, count); break;
    }
}

static void convert(const nerv_matrix *dst, const nerv_matrix *src) {
    for_each_span(dst, nerv_is_dense(dst) && nerv_is_dense(src), convert_span, &(operands){.dst = dst, .src = src}, 1);
}

enum { TRANSPOSE_TILE = 64 / sizeof(elem) }; /* a cache line each way */

static void transpose_tiles(const void *job, int64_t begin, int64_t end, int thread) {
    (void)thread;
    const nerv_matrix dst = *((const operands *)job)->dst, src = *((const operands *)job)->src;
    int64_t across = nerv_ceil_div(dst.ncol, TRANSPOSE_TILE);
    for (int64_t t = begin; t < end; t++) {
        int64_t row = t / across * TRANSPOSE_TILE, col = t % across * TRANSPOSE_TILE;
        int64_t nrow = nerv_min(TRANSPOSE_TILE, dst.nrow - row), ncol = nerv_min(TRANSPOSE_TILE, dst.ncol - col);
        /* Whole lines go through a tile, since rows a power of two apart evict one another from the cache. */
        elem tile[TRANSPOSE_TILE][TRANSPOSE_TILE];
        for (int64_t j = 0; j < ncol; j++)
            for (int64_t i = 0; i < nrow; i++) tile[i][j] = row_of(&src, col + j)[row + i];
        for (int64_t i = 0; i < nrow; i++)
            for (int64_t j = 0; j < ncol; j++) row_of(&dst, row + i)[col + j] = tile[i][j];
    }
}

static void transpose(const nerv_matrix *dst, const nerv_matrix *src) {
    int64_t tiles = nerv_ceil_div(dst->nrow, TRANSPOSE_TILE) * nerv_ceil_div(dst->ncol, TRANSPOSE_TILE);
    nerv_parallel(dst->device, transpose_tiles, &(operands){.dst = dst, .src = src}, tiles,
                  TRANSPOSE_TILE * TRANSPOSE_TILE);
}

static void gather_rows(const void *job, int64_t begin, int64_t end, int thread) {
    (void)thread;
    const nerv_gather_args *args = job;
    const nerv_matrix *src = args->src, bounds = optional(args->bounds);
    for (int64_t i = begin; i < end; i++) {
        int64_t centre = args->index ? (int64_t)nerv_read_vector(args->index, i) : i;
        elem *dst = row_of(args->dst, i);
        for (int64_t shift = -args->context; shift <= args->context; shift++, dst += src->ncol)
            memcpy(dst, row_of(src, context_row(centre, shift, &bounds, src->nrow)), (size_t)src->ncol * sizeof *dst);
    }
}

static void gather(const nerv_gather_args *args) {
    nerv_parallel(args->dst->device, gather_rows, args, args->dst->nrow, args->dst->ncol);
}

/* Each thread owns a range of the output's rows and goes through all indices in order, so the last one wins. */
static void scatter_rows(const void *job, int64_t begin, int64_t end, int thread) {
    (void)thread;
    const operands *o = job;
    for (int64_t i = 0; i < o->src->nrow; i++) {
        int64_t row = (int64_t)nerv_read_vector(o->other, i);
        if (row >= begin && row < end)
            memcpy(row_of(o->dst, row), row_of(o->src, i), (size_t)o->dst->ncol * sizeof(elem));
    }
}

static void scatter(const nerv_matrix *dst, const nerv_matrix *src, const nerv_matrix *index) {
    nerv_parallel(dst->device, scatter_rows, &(operands){.dst = dst, .src = src, .other = index}, dst->nrow,
                  src->nrow * src->ncol / dst->nrow);
}

static void rearrange_rows(const void *job, int64_t begin, int64_t end, int thread) {
    (void)thread;
    const operands *o = job;
    int64_t step = o->number, width = o->dst->ncol / step;
    for (int64_t i = begin; i < end; i++) {
        elem *dst = row_of(o->dst, i);
        const elem *src = row_of(o->src, i);
        for (int64_t frame = 0; frame < step; frame++)
            for (int64_t j = 0; j < width; j++) dst[j * step + frame] = src[frame * width + j];
    }
}

static void rearrange(const nerv_matrix *dst, const nerv_matrix *src, int64_t step) {
    nerv_parallel(dst->device, rearrange_rows, &(operands){.dst = dst, .src = src, .number = step}, dst->nrow,
                  dst->ncol);
}

static void one_hot(const nerv_matrix *dst, const nerv_matrix *labels) {
    fill(dst, 0);
    for (int64_t i = 0; i < dst->nrow; i++) row_of(dst, i)[(int64_t)nerv_read(labels, i, 0)] = narrow(1);
}
