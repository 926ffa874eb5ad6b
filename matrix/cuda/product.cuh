/* Products: cuBLAS and then a kernel for the epilogue, unless the Hopper kernel can do both at once. */

void finish_product(const nerv_product_args *args) {
    nerv_matrix c = *args->c, bias = optional(args->bias), aux = optional(args->aux), sums = optional(args->sums);
    nerv_map_op activation = args->activation;
    for_each_pack(c.device, c.nrow, c.ncol, false, [=] __device__(int64_t row, int64_t col, int count) {
        Pack<elem> x = load(row_of(&c, row) + col, count), y = {};
        Pack<real> shift = {};
        if (bias.data) shift = load(real_row_of(&bias, 0) + col, count);
        if (aux.data) y = load(row_of(&aux, row) + col, count);
        if (sums.data)
            store(row_of(&sums, row) + col, pack_of([&](int k) { return narrow(widen(x.at[k]) + shift.at[k]); }),
                  count);
        with_constant_op(activation, [&](auto op) {
            x = pack_of([&](int k) {
                return narrow(map_formula(op.value, widen(x.at[k]) + shift.at[k], widen(y.at[k]), 0, 0));
            });
        });
        store(row_of(&c, row) + col, x, count);
    });
}

/* A real matrix shaped like `m`, with NULL data after a failure. */
nerv_matrix scratch_like(const nerv_matrix *m) {
    nerv_matrix scratch = nerv_wrap(m->device, REAL_TYPE, nullptr, m->nrow, m->ncol);
    scratch.stride = m->device->backend->stride(REAL_TYPE, m->ncol);
    scratch.data = nerv_scratch(m->device, scratch.nrow * scratch.stride * sizeof(real));
    return scratch;
}

/* c = beta c, without reading it for a beta of 0. */
void rescale(const nerv_matrix *c, double beta) {
    const nerv_kernels *kernels = c->device->kernels[c->type];
    nerv_map_args scale = {NERV_MAP_scale, c, c, nullptr, NERV_SAME_SHAPE, beta, 0};
    if (beta == 0)
        kernels->fill(c, 0);
    else if (beta != 1)
        kernels->map(&scale);
}

/* A product for each tap, or part of a sum. They add up in the real type, so that a bf16 result is rounded once. */
void multiply_in_parts(const nerv_product_args *args) {
    const nerv_matrix *c = args->c;
    bool apart = c->type != REAL_TYPE;
    nerv_matrix sums = apart ? scratch_like(c) : *c;
    if (!sums.data) return;
    if (apart && args->beta != 0) c->device->kernels[REAL_TYPE]->convert(&sums, c);
    nerv_product_args whole = *args;
    whole.c = &sums;
    args->taps.count > 0 ? rescale(&sums, args->beta) : nerv_cuda_gemm(&whole);
    nerv_product_part part;
    for (int64_t tap = 0; tap < args->taps.count; tap++)
        if (nerv_tap_product(&part, args, tap, &sums, 0, 0)) nerv_cuda_gemm(&part.args);
    if (apart) convert(c, &sums);
}

/* cuBLAS is not asked for a sum of no terms. */
void multiply(const nerv_product_args *args) {
    if (args->taps.count > 0 || nerv_cuda_gemm_splits_sum(args)) return multiply_in_parts(args);
    nerv_inner_size(args) > 0 ? nerv_cuda_gemm(args) : rescale(args->c, args->beta);
}

/* The gradient passes through scratch memory, most of which is still in the L2 cache when the update reads it. */
void multiply_and_update(const nerv_product_args *args) {
    nerv_matrix gradient = scratch_like(args->update->weight);
    if (!gradient.data) return;
    nerv_product_args plain = *args;
    plain.c = &gradient, plain.alpha = 1, plain.beta = 0;
    multiply(&plain);
    gradient.device->kernels[REAL_TYPE]->apply_gradient(args->update, &gradient);
}

void product(const nerv_product_args *args) {
#ifdef NERV_HOPPER
    if (ELEM_TYPE == NERV_BF16 && nerv_hopper_product_bf16(args)) return;
    if (ELEM_TYPE == NERV_FLOAT && (args->tf32 ? nerv_hopper_product_tf32 : nerv_hopper_product_float)(args)) return;
#endif
    if (args->update) return multiply_and_update(args);
    multiply(args);
    if (nerv_has_epilogue(args)) finish_product(args);
}
