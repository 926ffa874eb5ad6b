/* Sparse kernels. One thread computes each row of a result, in the order of its entries, so results do not depend
 * on the number of threads. */

/* A sparse matrix's arrays. */
typedef struct {
    int32_t *offsets, *columns;
    elem *values;
} csr;

NERV_INLINE csr arrays_of(const nerv_sparse *m) {
    return (csr){nerv_sparse_offsets(m), nerv_sparse_columns(m), m->values.data};
}

typedef struct {
    const nerv_sparse *dst, *a, *b;
    const nerv_matrix *dense;
    char *scratch;
    int64_t scratch_bytes; /* per thread */
} sparse_job;

/* ---- To and from dense ---- */

static void count_nonzeros(const void *job, int64_t begin, int64_t end, int thread) {
    (void)thread;
    const sparse_job *s = job;
    for (int64_t i = begin; i < end; i++) {
        const elem *x = row_of(s->dense, i);
        int32_t count = 0;
        for (int64_t j = 0; j < s->dense->ncol; j++) count += x[j] != 0;
        nerv_sparse_offsets(s->dst)[i + 1] = count;
    }
}

/* Bit j is set where x[j] is not zero. */
NERV_INLINE uint32_t nonzero_mask(const elem *x, int64_t count) {
    uint32_t mask = 0;
    for (int j = 0; j < count; j++) mask |= (uint32_t)(x[j] != 0) << j;
    return mask;
}

static void compress_rows(const void *job, int64_t begin, int64_t end, int thread) {
    (void)thread;
    const sparse_job *s = job;
    csr dst = arrays_of(s->dst);
    int64_t ncol = s->dense->ncol;
    for (int64_t i = begin; i < end; i++) {
        const elem *x = row_of(s->dense, i);
        for (int64_t col = 0, entry = dst.offsets[i]; entry < dst.offsets[i + 1]; col += 32) {
            uint32_t mask = ncol - col >= 32 ? nonzero_mask(x + col, 32) : nonzero_mask(x + col, ncol - col);
            for (; mask; mask &= mask - 1, entry++) {
                dst.columns[entry] = (int32_t)(col + __builtin_ctz(mask));
                dst.values[entry] = x[col + __builtin_ctz(mask)];
            }
        }
    }
}

static void compress(nerv_sparse *dst, const nerv_matrix *src) {
    sparse_job job = {.dst = dst, .dense = src};
    nerv_parallel(src->device, count_nonzeros, &job, src->nrow, src->ncol);
    if (nerv_sparse_reserve_rows(dst)) nerv_parallel(src->device, compress_rows, &job, src->nrow, src->ncol);
}

static void expand_rows(const void *job, int64_t begin, int64_t end, int thread) {
    (void)thread;
    const sparse_job *s = job;
    csr a = arrays_of(s->a);
    for (int64_t i = begin; i < end; i++) {
        elem *row = memset(row_of(s->dense, i), 0, (size_t)s->dense->ncol * sizeof *row);
        for (int32_t entry = a.offsets[i]; entry < a.offsets[i + 1]; entry++) row[a.columns[entry]] = a.values[entry];
    }
}

static void expand(const nerv_matrix *dst, const nerv_sparse *src) {
    nerv_parallel(dst->device, expand_rows, &(sparse_job){.a = src, .dense = dst}, dst->nrow, dst->ncol);
}

/* ---- Transposition ---- */

/* Row i's first entry at or after `column`. */
static int32_t find_entry(csr m, int64_t i, int64_t column) {
    int32_t low = m.offsets[i], high = m.offsets[i + 1];
    while (low < high) {
        int32_t middle = low + (high - low) / 2;
        if (m.columns[middle] < column)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* A thread owns columns [begin, end) of the source; the scratch holds each one's next free entry. */
static void transpose_columns(const void *job, int64_t begin, int64_t end, int thread) {
    (void)thread;
    const sparse_job *s = job;
    csr dst = arrays_of(s->dst), a = arrays_of(s->a);
    int32_t *next = (int32_t *)s->scratch;
    memcpy(next + begin, dst.offsets + begin, (size_t)(end - begin) * sizeof *next);
    for (int64_t i = 0; i < s->a->nrow; i++)
        for (int32_t entry = find_entry(a, i, begin); entry < a.offsets[i + 1] && a.columns[entry] < end; entry++) {
            int32_t place = next[a.columns[entry]]++;
            dst.columns[place] = (int32_t)i;
            dst.values[place] = a.values[entry];
        }
}

static void transpose_sparse(nerv_sparse *dst, const nerv_sparse *src) {
    nerv_device *device = src->values.device;
    int32_t *lengths = memset(nerv_sparse_offsets(dst) + 1, 0, (size_t)dst->nrow * sizeof *lengths);
    for (int64_t entry = 0; entry < src->count; entry++) lengths[nerv_sparse_columns(src)[entry]]++;
    sparse_job job = {.dst = dst, .a = src, .scratch = nerv_scratch(device, dst->nrow * sizeof(int32_t))};
    if (job.scratch && nerv_sparse_reserve_rows(dst))
        nerv_parallel(device, transpose_columns, &job, dst->nrow, 1 + 4 * src->count / dst->nrow);
}

/* ---- Sparse times dense ---- */

#ifdef __AVX__
#define VECTOR_BYTES 32
#else
#define VECTOR_BYTES 16
#endif

enum {
    PANEL = 128 / sizeof(elem), /* the columns whose sums stay in registers */
    PACKING_REUSE = 16,         /* the reads of each row of b that repay copying it */
};

typedef struct {
    const nerv_sparse_product_args *args;
    elem *packed; /* b->nrow x PANEL for each thread */
} panel_job;

/* Written with vectors, since compilers keep an array of sums in memory. */
typedef elem vector __attribute__((vector_size(VECTOR_BYTES), aligned(sizeof(elem)), may_alias));
enum { VECTOR = sizeof(vector) / sizeof(elem) };

/* `count` vectors of row i of the product, from column `col`, where `b` points to that column. */
NERV_INLINE void multiply_vectors(const nerv_sparse_product_args *args, int64_t i, int64_t col, int count,
                                  const elem *b, int64_t stride) {
    csr a = arrays_of(args->a);
    vector sums[PANEL / VECTOR] = {0}, *c = (vector *)(row_of(args->c, i) + col);
    for (int32_t entry = a.offsets[i]; entry < a.offsets[i + 1]; entry++) {
        const vector *row = (const vector *)(b + a.columns[entry] * stride);
        for (int k = 0; k < count; k++) sums[k] += a.values[entry] * row[k];
    }
    elem alpha = (elem)args->alpha, beta = (elem)args->beta;
    for (int k = 0; k < count; k++) c[k] = beta == 0 ? alpha * sums[k] : alpha * sums[k] + beta * c[k];
}

static void multiply_element(const nerv_sparse_product_args *args, int64_t i, int64_t col, const elem *b,
                             int64_t stride) {
    csr a = arrays_of(args->a);
    elem sum = 0, *c = row_of(args->c, i) + col;
    for (int32_t entry = a.offsets[i]; entry < a.offsets[i + 1]; entry++)
        sum += a.values[entry] * b[a.columns[entry] * stride];
    *c = (elem)args->alpha * sum + (args->beta == 0 ? 0 : (elem)args->beta * *c);
}

NERV_INLINE void multiply_panel(const nerv_sparse_product_args *args, int64_t i, int64_t col, const elem *b,
                                int64_t stride) {
    int64_t width = args->c->ncol - col, j = 0;
    if (width >= PANEL) {
        multiply_vectors(args, i, col, PANEL / VECTOR, b, stride);
        return;
    }
    for (; j + VECTOR <= width; j += VECTOR) multiply_vectors(args, i, col + j, 1, b + j, stride);
    for (; j < width; j++) multiply_element(args, i, col + j, b + j, stride);
}

static void multiply_rows(const void *job, int64_t begin, int64_t end, int thread) {
    (void)thread;
    const nerv_sparse_product_args *args = job;
    for (int64_t i = begin; i < end; i++)
        for (int64_t col = 0; col < args->c->ncol; col += PANEL)
            multiply_panel(args, i, col, row_of(args->b, 0) + col, args->b->stride);
}

/* Items are the rows of one panel after another. The panel of b is copied, so that it stays in the cache. */
static void multiply_packed(const void *job, int64_t begin, int64_t end, int thread) {
    const nerv_sparse_product_args *args = ((const panel_job *)job)->args;
    const nerv_matrix *b = args->b;
    elem *packed = ((const panel_job *)job)->packed + thread * b->nrow * PANEL;
    for (int64_t item = begin; item < end; item++) {
        int64_t i = item % args->c->nrow, col = item / args->c->nrow * PANEL;
        if (i == 0 || item == begin)
            for (int64_t k = 0; k < b->nrow; k++)
                memcpy(packed + k * PANEL, row_of(b, k) + col, (size_t)nerv_min(PANEL, b->ncol - col) * sizeof *packed);
        multiply_panel(args, i, col, packed, PANEL);
    }
}

static void times_dense(const nerv_sparse_product_args *args) {
    const nerv_matrix *b = args->b, *c = args->c;
    int64_t row_length = 1 + args->a->count / c->nrow;
    if (c->ncol <= PANEL || args->a->count < PACKING_REUSE * b->nrow) {
        nerv_parallel(c->device, multiply_rows, args, c->nrow, row_length * c->ncol);
        return;
    }
    panel_job job = {args, nerv_scratch(c->device, c->device->info.threads * b->nrow * PANEL * sizeof(elem))};
    if (job.packed)
        nerv_parallel(c->device, multiply_packed, &job, nerv_ceil_div(c->ncol, PANEL) * c->nrow, row_length * PANEL);
}

/* ---- Sparse times sparse ---- */

/* One row of the product while it is summed. A bit marks each column in use, and a bit of `groups` each word of
 * those that is not zero, so that the columns come out in order without sorting. All zero between rows. */
typedef struct {
    uint64_t *groups, *words;
    elem *sums;
} row_sums;

static int64_t group_count(int64_t ncol) { return nerv_ceil_div(ncol, 64 * 64); }

static void add_terms(row_sums row, csr a, csr b, int64_t i, bool with_values) {
    for (int32_t left = a.offsets[i]; left < a.offsets[i + 1]; left++) {
        int32_t k = a.columns[left];
        for (int32_t right = b.offsets[k]; right < b.offsets[k + 1]; right++) {
            uint32_t column = b.columns[right];
            row.words[column / 64] |= UINT64_C(1) << column % 64;
            row.groups[column / (64 * 64)] |= UINT64_C(1) << column / 64 % 64;
            if (with_values) row.sums[column] += a.values[left] * b.values[right];
        }
    }
}

/* Empties the row into dst from `entry` on, or only counts where dst has no room yet. Returns the next entry. */
static int32_t drain(row_sums row, int64_t groups, csr dst, int32_t entry) {
    for (int64_t group = 0; group < groups; group++)
        for (; row.groups[group]; row.groups[group] &= row.groups[group] - 1) {
            int64_t word = group * 64 + __builtin_ctzll(row.groups[group]);
            for (; row.words[word]; row.words[word] &= row.words[word] - 1, entry++) {
                if (!dst.values) continue;
                int64_t column = word * 64 + __builtin_ctzll(row.words[word]);
                dst.columns[entry] = (int32_t)column;
                dst.values[entry] = row.sums[column];
                row.sums[column] = 0;
            }
        }
    return entry;
}

/* Runs twice: first for the lengths of the rows, then for their entries. */
static void multiply_sparse_rows(const void *job, int64_t begin, int64_t end, int thread) {
    const sparse_job *s = job;
    csr dst = arrays_of(s->dst);
    int64_t groups = group_count(s->dst->ncol);
    uint64_t *scratch = memset(s->scratch + thread * s->scratch_bytes, 0, (size_t)s->scratch_bytes);
    row_sums row = {scratch, scratch + groups, (elem *)(scratch + groups * (1 + 64))};
    for (int64_t i = begin; i < end; i++) {
        add_terms(row, arrays_of(s->a), arrays_of(s->b), i, dst.values != NULL);
        if (dst.values)
            drain(row, groups, dst, dst.offsets[i]);
        else
            dst.offsets[i + 1] = drain(row, groups, dst, 0);
    }
}

static void times_sparse(nerv_sparse *dst, const nerv_sparse *a, const nerv_sparse *b) {
    nerv_device *device = a->values.device;
    int64_t bytes = nerv_round_up(group_count(dst->ncol) * (1 + 64) * sizeof(uint64_t) + dst->ncol * sizeof(elem), 64);
    sparse_job job = {dst, a, b, NULL, nerv_scratch(device, device->info.threads * bytes), bytes};
    if (!job.scratch) return;
    int64_t cost = 8 * (1 + a->count / a->nrow) * (1 + b->count / b->nrow);
    nerv_parallel(device, multiply_sparse_rows, &job, dst->nrow, cost);
    if (nerv_sparse_reserve_rows(dst) && dst->count > 0)
        nerv_parallel(device, multiply_sparse_rows, &job, dst->nrow, cost);
}

static const nerv_sparse_kernels sparse_kernels = {compress, expand, transpose_sparse, times_dense, times_sparse};
