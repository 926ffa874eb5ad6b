/* Products: cuBLAS and then a kernel for the epilogue, unless the Hopper kernel can do both at once. */

void finish_product(const nerv_product_args *args) {
    nerv_matrix c = *args->c, bias = optional(args->bias), aux = optional(args->aux);
    nerv_map_op activation = args->activation;
    for_each_pack(c.device, c.nrow, c.ncol, false, [=] __device__(int64_t row, int64_t col, int count) {
        Pack<elem> x = load(row_of(&c, row) + col, count), y = {};
        Pack<real> shift = {};
        if (bias.data) shift = load(real_row_of(&bias, 0) + col, count);
        if (aux.data) y = load(row_of(&aux, row) + col, count);
        with_constant_op(activation, [&](auto op) {
            x = pack_of([&](int k) {
                return narrow(map_formula(op.value, widen(x.at[k]) + shift.at[k], widen(y.at[k]), 0, 0));
            });
        });
        store(row_of(&c, row) + col, x, count);
    });
}

/* cuBLAS is not asked for a sum of no terms. */
void multiply(const nerv_product_args *args) {
    const nerv_kernels *kernels = args->c->device->kernels[args->c->type];
    nerv_map_args scale = {NERV_MAP_scale, args->c, args->c, nullptr, NERV_SAME_SHAPE, args->beta, 0};
    if (nerv_inner_size(args) > 0)
        nerv_cuda_gemm(args);
    else if (args->beta == 0)
        kernels->fill(args->c, 0);
    else
        kernels->map(&scale);
}

/* The gradient passes through scratch memory, most of which is still in the L2 cache when the update reads it. */
void multiply_and_update(const nerv_product_args *args) {
    nerv_matrix gradient = *args->update->weight;
    nerv_device *device = gradient.device;
    gradient.stride = device->backend->stride(REAL_TYPE, gradient.ncol);
    gradient.data = nerv_scratch(device, gradient.nrow * gradient.stride * sizeof(real));
    if (!gradient.data) return;
    nerv_product_args plain = *args;
    plain.c = &gradient, plain.alpha = 1, plain.beta = 0;
    multiply(&plain);
    device->kernels[REAL_TYPE]->apply_gradient(args->update, &gradient);
}

void product(const nerv_product_args *args) {
#ifdef NERV_HOPPER_PRODUCT
    if (NERV_HOPPER_PRODUCT(args)) return;
#endif
    if (args->update) return multiply_and_update(args);
    multiply(args);
    if (nerv_has_epilogue(args)) finish_product(args);
}
