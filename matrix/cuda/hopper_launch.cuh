/* Which products the Hopper kernel takes, and in what tiles. The choice follows from the shapes alone. */

bool is_aligned(const nerv_matrix *m) {
    return !m || (reinterpret_cast<uintptr_t>(m->data) % 16 == 0 && m->stride * nerv_type_size(m->type) % 16 == 0);
}

/* Describes `m` to the copy engine, in boxes of one line by `box_rows`. It rounds floats to tf32 on the way. */
bool encode(CUtensorMap *map, const nerv_matrix *m, unsigned box_rows) {
    cuuint64_t size[] = {cuuint64_t(m->ncol), cuuint64_t(m->nrow)}, row_bytes = m->stride * sizeof(elem);
    cuuint32_t box[] = {LINE, box_rows}, steps[] = {1, 1};
    CUresult status = gpu_of(m->device)->encode_tensor_map(
        map, ELEM_TYPE == NERV_FLOAT ? CU_TENSOR_MAP_DATA_TYPE_TFLOAT32 : CU_TENSOR_MAP_DATA_TYPE_BFLOAT16, 2, m->data,
        size, &row_bytes, box, steps, CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
        CU_TENSOR_MAP_L2_PROMOTION_L2_256B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
    if (status != CUDA_SUCCESS) nerv_device_fail(m->device, "CUDA refused a tensor map, with error %d", status);
    return status == CUDA_SUCCESS;
}

constexpr int SHARED_BYTES = 224 << 10; /* of a multiprocessor, less what the system and the barriers take */

struct Choice {
    int tile, splits, stages, prefetch;
};

template <Pass PASS, class T>
void launch_tiles(const nerv_product_args *args, const nerv_matrix *c, Choice choice) {
    HopperJob job = {};
    if (!encode(&job.a, args->a, a_is_across(PASS) ? LINE : T::ROWS) ||
        !encode(&job.b, args->b, b_is_across(PASS) ? LINE : T::COLS))
        return;
    job.depth = nerv_ceil_div(nerv_inner_size(args), LINE);
    int splits = choice.splits;
    int room = (SHARED_BYTES / T::PER_MULTIPROCESSOR - SWIZZLE_ALIGNMENT) / T::STAGE_BYTES;
    if (choice.stages) room = nerv_min(choice.stages, (SHARED_BYTES - SWIZZLE_ALIGNMENT) / T::STAGE_BYTES);
    job.stages = nerv_max(2, nerv_min(nerv_min(room, MAX_STAGES), nerv_ceil_div(job.depth, splits)));
    job.prefetch = choice.prefetch;
    job.c = *c, job.bias = optional(args->bias), job.aux = optional(args->aux), job.activation = args->activation;
    if (args->update) job.target = target_of(args->update);

    auto kernel = hopper_kernel<PASS, T>;
    size_t bytes = nerv_max(job.stages * T::STAGE_BYTES, T::SUMS_BYTES) + SWIZZLE_ALIGNMENT;
    dim3 grid(nerv_ceil_div(c->nrow, T::ROWS), nerv_ceil_div(c->ncol, T::COLS), splits);
    if (nerv_cuda_ok(c->device,
                     cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, SHARED_BYTES)))
        launch(c->device, kernel, {grid, T::THREADS, bytes, unsigned(splits)}, job);
}

template <Pass PASS>
bool launch_pass(const nerv_product_args *args, const nerv_matrix *c) {
    int64_t multiprocessors = gpu_of(c->device)->multiprocessors;
    auto tiles = [&](int rows, int cols) { return nerv_ceil_div(c->nrow, rows) * nerv_ceil_div(c->ncol, cols); };
    bool deep = nerv_inner_size(args) >= 1024;
    int tile = deep && 4 * tiles(128, 256) >= 3 * multiprocessors ? 3
               : 4 * tiles(128, 128) >= 3 * multiprocessors       ? 2
                                                                  : 0;
    const char *name = PASS == Pass::forward ? "T_F" : PASS == Pass::backward ? "T_B" : "T_U";
    int code = tune(name, 0); /* tile+1, splits, stages, prefetch */
    if (code < 0) return false;
    Choice choice = code ? Choice{code / 1000 - 1, code / 100 % 10, code / 10 % 10, code % 10} : Choice{tile, 1, 0, 1};
    switch (choice.tile) {
    case 0: launch_tiles<PASS, Tile<64, 64>>(args, c, choice); break;
    case 1: launch_tiles<PASS, Tile<64, 128>>(args, c, choice); break;
    case 2: launch_tiles<PASS, Tile<128, 128>>(args, c, choice); break;
    case 3: launch_tiles<PASS, Tile<128, 256>>(args, c, choice); break;
    default: launch_tiles<PASS, Tile<128, 64>>(args, c, choice); break;
    }
    return true;
}

/* Returns false, having done nothing, for a product that the kernel does not cover. */
bool hopper_product(const nerv_product_args *args) {
    const nerv_update *update = args->update;
    const nerv_matrix *c = update ? update->weight : args->c;
    constexpr int64_t MAX_SIDE = 65535 * 64; /* of the grid */
    if (!gpu_of(c->device)->encode_tensor_map || (ELEM_TYPE == NERV_FLOAT && !args->tf32) || !is_aligned(args->a) ||
        !is_aligned(args->b) || nerv_inner_size(args) == 0 || c->ncol > MAX_SIDE)
        return false;
    if (update)
        return args->transpose_a && !args->transpose_b && is_aligned(c) && is_aligned(update->first) &&
               is_aligned(update->second) && launch_pass<Pass::update>(args, c);
    if (args->transpose_a || args->alpha != 1 || args->beta != 0 || c->type != ELEM_TYPE) return false;
#define IS(name) || args->activation == NERV_MAP_##name
#define IS_GRAD(name) IS(name##_grad)
    if (args->transpose_b)
        return !args->bias && (false FUSED_ACTIVATIONS(IS_GRAD)) && launch_pass<Pass::backward>(args, c);
    return ((args->bias && args->activation == NERV_MAP_identity) FUSED_ACTIVATIONS(IS)) &&
           launch_pass<Pass::forward>(args, c);
#undef IS_GRAD
#undef IS
}
