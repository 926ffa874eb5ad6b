/* Float and bf16 products through oneDNN 2 or 3. It generates code for each shape, so each thread keeps its last
 * few primitives. */
#include "matrix/host/host.h"

#include <dnnl.h>
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { CACHED_PRODUCTS = 64, COPIED_BYTES = 1 << 20 };
enum { A, B, C, SCRATCH, OPERAND_COUNT };

/* All that a primitive depends on. It has no padding, so that it compares as bytes. */
typedef struct {
    dnnl_dims_t sizes[3], strides[3];
    float alpha, beta;
    int64_t type;
} product_shape;

typedef struct {
    product_shape shape;
    dnnl_primitive_t primitive;
    dnnl_memory_t operands[OPERAND_COUNT];
    size_t scratch_bytes;
} prepared_product;

typedef struct {
    void *data;
    int64_t bytes;
} buffer;

struct nerv_onednn_thread {
    dnnl_engine_t engine;
    dnnl_stream_t stream;
    buffer buffers[OPERAND_COUNT]; /* for dense copies of A and B, and for SCRATCH */
    prepared_product products[CACHED_PRODUCTS];
    unsigned next; /* to be replaced */
};

#if DNNL_VERSION_MAJOR >= 3
#define describe_strided dnnl_memory_desc_create_with_strides
#define append_scaling(ops, alpha) dnnl_post_ops_append_eltwise(ops, dnnl_eltwise_linear, alpha, 0)
#define append_sum(ops, beta) dnnl_post_ops_append_sum(ops, beta, 0, dnnl_data_type_undef)

static void create_description(dnnl_primitive_desc_t *result, dnnl_engine_t engine, dnnl_memory_desc_t *layouts,
                               dnnl_primitive_attr_t attributes) {
    dnnl_matmul_primitive_desc_create(result, engine, layouts[A], layouts[B], NULL, layouts[C], attributes);
    for (int operand = A; operand <= C; operand++) dnnl_memory_desc_destroy(layouts[operand]);
}
#else
#define describe_strided dnnl_memory_desc_init_by_strides
#define append_scaling(ops, alpha) dnnl_post_ops_append_eltwise(ops, 1, dnnl_eltwise_linear, alpha, 0)
#define append_sum dnnl_post_ops_append_sum

static void create_description(dnnl_primitive_desc_t *result, dnnl_engine_t engine, dnnl_memory_desc_t *layouts,
                               dnnl_primitive_attr_t attributes) {
    dnnl_matmul_desc_t matmul;
    if (dnnl_matmul_desc_init(&matmul, &layouts[A], &layouts[B], NULL, &layouts[C]) == dnnl_success)
        dnnl_primitive_desc_create(result, &matmul, attributes, engine, NULL);
}
#endif

static product_shape shape_of(const nerv_product_args *args) {
    product_shape shape = {.alpha = (float)args->alpha, .beta = (float)args->beta, .type = args->a->type};
    const nerv_matrix *operands[] = {args->a, args->b, args->c};
    const bool transposed[] = {args->transpose_a, args->transpose_b, false};
    for (int operand = A; operand <= C; operand++) {
        int rows = transposed[operand], cols = !rows;
        shape.sizes[operand][rows] = operands[operand]->nrow;
        shape.sizes[operand][cols] = operands[operand]->ncol;
        shape.strides[operand][rows] = operands[operand]->stride;
        shape.strides[operand][cols] = 1;
    }
    return shape;
}

/* NULL on failure. A call that fails leaves its output NULL, which makes those after it fail too. */
static dnnl_primitive_desc_t describe(const product_shape *shape, dnnl_engine_t engine) {
    dnnl_memory_desc_t layouts[3] = {0};
    for (int operand = A; operand <= C; operand++)
        describe_strided(&layouts[operand], 2, shape->sizes[operand],
                         operand != C && shape->type == NERV_BF16 ? dnnl_bf16 : dnnl_f32, shape->strides[operand]);
    dnnl_post_ops_t finishing = NULL;
    dnnl_primitive_attr_t attributes = NULL;
    dnnl_primitive_desc_t description = NULL;
    dnnl_post_ops_create(&finishing);
    dnnl_primitive_attr_create(&attributes);
    if ((shape->alpha == 1 || append_scaling(finishing, shape->alpha) == dnnl_success) &&
        (shape->beta == 0 || append_sum(finishing, shape->beta) == dnnl_success) &&
        dnnl_primitive_attr_set_post_ops(attributes, finishing) == dnnl_success &&
        dnnl_primitive_attr_set_scratchpad_mode(attributes, dnnl_scratchpad_mode_user) == dnnl_success)
        create_description(&description, engine, layouts, attributes);
    dnnl_primitive_attr_destroy(attributes);
    dnnl_post_ops_destroy(finishing);
    return description;
}

static void discard(prepared_product *product) {
    for (int operand = 0; operand < OPERAND_COUNT; operand++) dnnl_memory_destroy(product->operands[operand]);
    dnnl_primitive_destroy(product->primitive);
    memset(product, 0, sizeof *product);
}

static bool prepare(prepared_product *product, const product_shape *shape, dnnl_engine_t engine) {
    static const dnnl_query_t queries[] = {dnnl_query_src_md, dnnl_query_weights_md, dnnl_query_dst_md,
                                           dnnl_query_scratchpad_md};
    discard(product);
    dnnl_primitive_desc_t description = describe(shape, engine);
    bool ok = description && dnnl_primitive_create(&product->primitive, description) == dnnl_success;
    for (int operand = 0; ok && operand < OPERAND_COUNT; operand++)
        ok = dnnl_memory_create(&product->operands[operand],
                                dnnl_primitive_desc_query_md(description, queries[operand], 0), engine,
                                DNNL_MEMORY_NONE) == dnnl_success;
    if (ok) {
        product->scratch_bytes =
            dnnl_memory_desc_get_size(dnnl_primitive_desc_query_md(description, queries[SCRATCH], 0));
        product->shape = *shape;
    }
    dnnl_primitive_desc_destroy(description);
    return ok;
}

static const prepared_product *find_or_prepare(nerv_onednn_thread *own, const product_shape *shape) {
    for (int i = 0; i < CACHED_PRODUCTS; i++)
        if (memcmp(&own->products[i].shape, shape, sizeof *shape) == 0) return &own->products[i]; /* NOLINT */
    if ((!own->engine && dnnl_engine_create(&own->engine, dnnl_cpu, 0) != dnnl_success) ||
        (!own->stream && dnnl_stream_create(&own->stream, own->engine, dnnl_stream_default_flags) != dnnl_success))
        return NULL;
    prepared_product *product = &own->products[own->next++ % CACHED_PRODUCTS];
    return prepare(product, shape, own->engine) ? product : NULL;
}

/* NULL when memory is short. */
static void *reserve(buffer *held, int64_t bytes) {
    enum { PAGE = 4096 };
    if (!held->data || bytes > held->bytes) {
        free(held->data);
        held->bytes = nerv_round_up(bytes + 1, PAGE);
        held->data = aligned_alloc(PAGE, (size_t)held->bytes);
    }
    return held->data;
}

/* oneDNN 2 keeps its fastest kernels for dense operands, so a view that fits the cache is worth copying. */
static nerv_matrix dense_if_small(const nerv_matrix *m, buffer *held) {
    int64_t row_bytes = m->ncol * nerv_type_size(m->type), bytes = m->nrow * row_bytes;
    if (nerv_is_dense(m) || bytes > COPIED_BYTES || !reserve(held, bytes)) return *m;
    nerv_matrix copy = nerv_wrap(m->device, m->type, held->data, m->nrow, m->ncol);
    for (int64_t i = 0; i < m->nrow; i++) memcpy(nerv_at(&copy, i, 0), nerv_at(m, i, 0), (size_t)row_bytes);
    return copy;
}

static bool multiply(nerv_onednn_thread *own, const nerv_product_args *given) {
    static const int roles[] = {DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_DST, DNNL_ARG_SCRATCHPAD};
    nerv_matrix a = dense_if_small(given->a, &own->buffers[A]), b = dense_if_small(given->b, &own->buffers[B]);
    nerv_product_args args = *given;
    args.a = &a, args.b = &b;
    product_shape shape = shape_of(&args);
    const prepared_product *product = find_or_prepare(own, &shape);
    if (!product || !reserve(&own->buffers[SCRATCH], (int64_t)product->scratch_bytes)) return false;
    void *data[] = {a.data, b.data, args.c->data, own->buffers[SCRATCH].data};
    dnnl_exec_arg_t operands[OPERAND_COUNT];
    for (int operand = 0; operand < OPERAND_COUNT; operand++) {
        operands[operand] = (dnnl_exec_arg_t){roles[operand], product->operands[operand]};
        dnnl_memory_set_data_handle(product->operands[operand], data[operand]);
    }
    return dnnl_primitive_execute(product->primitive, own->stream, OPERAND_COUNT, operands) == dnnl_success &&
           dnnl_stream_wait(own->stream) == dnnl_success;
}

bool nerv_onednn_gemm(const nerv_product_args *args, int thread) {
    nerv_onednn_thread **own = &((nerv_host *)args->a->device)->onednn[thread];
    if (!*own) *own = calloc(1, sizeof **own);
    int threads = omp_get_max_threads();
    omp_set_num_threads(1); /* which is where oneDNN looks */
    bool ok = *own && multiply(*own, args);
    omp_set_num_threads(threads);
    return ok;
}

void nerv_onednn_open(nerv_host *host) {
    nerv_device_info *info = &host->base.info;
    size_t length = strlen(info->libraries);
    snprintf(info->libraries + length, sizeof info->libraries - length, ", oneDNN %d.%d", dnnl_version()->major,
             dnnl_version()->minor);
#ifdef __x86_64__
    /* Without these instructions it has no bf16 products, or emulates them more slowly than float. */
    dnnl_cpu_isa_t isa = dnnl_get_effective_cpu_isa();
    info->fast_bf16 = (isa & dnnl_cpu_isa_avx512_core_bf16) == dnnl_cpu_isa_avx512_core_bf16;
    /* Its float products beat OpenBLAS's with AVX-512, and take far longer without. */
    host->onednn_for_float = (isa & dnnl_cpu_isa_avx512_core) == dnnl_cpu_isa_avx512_core;
#endif
}

void nerv_onednn_close(nerv_host *host) {
    for (int thread = 0; thread < NERV_MAX_THREADS; thread++) {
        nerv_onednn_thread *own = host->onednn[thread];
        if (!own) continue;
        for (int i = 0; i < CACHED_PRODUCTS; i++) discard(&own->products[i]);
        dnnl_stream_destroy(own->stream);
        dnnl_engine_destroy(own->engine);
        for (int operand = 0; operand < OPERAND_COUNT; operand++) free(own->buffers[operand].data);
        free(own);
    }
}
