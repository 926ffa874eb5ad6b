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

enum {
    TRANSPOSE_TILE = 64 / sizeof(elem), /* a cache line each way */
    TRANSPOSE_BLOCK = 256,              /* elements each way whose pages and lines stay at hand */
};

/* Whole lines go through a tile, since rows a power of two apart evict one another from the cache. */
NERV_INLINE void transpose_tile(elem *dst, int64_t dst_stride, const elem *src, int64_t src_stride, int64_t nrow,
                                int64_t ncol) {
    elem lines[TRANSPOSE_TILE][TRANSPOSE_TILE];
    for (int64_t j = 0; j < ncol; j++) memcpy(lines[j], src + j * src_stride, (size_t)nrow * sizeof *src);
    for (int64_t i = 0; i < nrow; i++)
        for (int64_t j = 0; j < ncol; j++) dst[i * dst_stride + j] = lines[j][i];
}

static void transpose_blocks(const void *job, int64_t begin, int64_t end, int thread) {
    (void)thread;
    const nerv_matrix dst = *((const operands *)job)->dst, src = *((const operands *)job)->src;
    int64_t across = nerv_ceil_div(dst.ncol, TRANSPOSE_BLOCK);
    for (int64_t block = begin; block < end; block++) {
        int64_t top = block / across * TRANSPOSE_BLOCK, bottom = nerv_min(top + TRANSPOSE_BLOCK, dst.nrow);
        int64_t left = block % across * TRANSPOSE_BLOCK, right = nerv_min(left + TRANSPOSE_BLOCK, dst.ncol);
        for (int64_t row = top; row < bottom; row += TRANSPOSE_TILE)
            for (int64_t col = left; col < right; col += TRANSPOSE_TILE) {
                elem *to = row_of(&dst, row) + col;
                const elem *from = row_of(&src, col) + row;
                int64_t nrow = nerv_min(TRANSPOSE_TILE, bottom - row), ncol = nerv_min(TRANSPOSE_TILE, right - col);
                if (nrow == TRANSPOSE_TILE && ncol == TRANSPOSE_TILE) /* as constants, these let it vectorise */
                    transpose_tile(to, dst.stride, from, src.stride, TRANSPOSE_TILE, TRANSPOSE_TILE);
                else
                    transpose_tile(to, dst.stride, from, src.stride, nrow, ncol);
            }
    }
}

static void transpose(const nerv_matrix *dst, const nerv_matrix *src) {
    int64_t blocks = nerv_ceil_div(dst->nrow, TRANSPOSE_BLOCK) * nerv_ceil_div(dst->ncol, TRANSPOSE_BLOCK);
    nerv_parallel(dst->device, transpose_blocks, &(operands){.dst = dst, .src = src}, blocks,
                  dst->nrow * dst->ncol / blocks);
}

static void gather_rows(const void *job, int64_t begin, int64_t end, int thread) {
    (void)thread;
    const nerv_gather_args *args = job;
    const nerv_matrix *src = args->src, bounds = optional(args->bounds);
    for (int64_t i = begin; i < end; i++) {
        int64_t centre = args->index ? (int64_t)nerv_read_vector(args->index, i) : i;
        elem *dst = row_of(args->dst, i);
        int64_t first = context_row(centre, -args->context, &bounds, src->nrow);
        if (nerv_is_dense(src) && context_row(centre, args->context, &bounds, src->nrow) - first == 2 * args->context) {
            memcpy(dst, row_of(src, first), (size_t)args->dst->ncol * sizeof *dst); /* no row is repeated */
            continue;
        }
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

static void repack_rows(const void *job, int64_t begin, int64_t end, int thread) {
    (void)thread;
    const nerv_repack_args *args = job;
    size_t bytes = (size_t)args->padded->ncol * sizeof(elem);
    for (int64_t row = begin; row < end; row++) {
        elem *padded = row_of(args->padded, row);
        if (args->layout->owner[row] < 0) {
            if (args->action != NERV_UNPAD) memset(padded, 0, bytes);
        } else if (args->tight) {
            elem *tight = row_of(args->tight, nerv_tight_row(args->layout, row));
            args->action == NERV_PAD ? memcpy(padded, tight, bytes) : memcpy(tight, padded, bytes);
        }
    }
}

static void repack(const nerv_repack_args *args) {
    nerv_parallel(args->padded->device, repack_rows, args, args->layout->rows, args->tight ? args->padded->ncol : 1);
}
