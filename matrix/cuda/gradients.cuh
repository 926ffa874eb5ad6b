/* Summing, clipping and applying all the gradients of a network, in groups. */

/* The items in a group that keeps a launch's arguments below 4 KB, and in one that fills all the room there is. A large
 * group takes longer to launch, and so serves only long lists. */
constexpr int SMALL_GROUP = 44, LARGE_GROUP = LARGE_ARGUMENTS ? 384 : SMALL_GROUP;

/* ---- Sums ---- */

struct ColumnSum {
    nerv_matrix src;
    real *dst;
};

using ColumnSums = Group<ColumnSum, SMALL_GROUP>;

/* A block takes all the rows of a strip, which is narrow so that there are many. */
constexpr int NARROW_PACKS = 4, NARROW = NARROW_PACKS * PACK, MAX_NARROW_ROWS = 1 << 14;

__global__ void __launch_bounds__(BLOCK) column_sums_kernel(const __grid_constant__ ColumnSums group, bool adds) {
    int i = group.find();
    const ColumnSum &item = group.items[i];
    int64_t strip = int64_t(blockIdx.x - group.first_block[i]) * NARROW;
    real sum = strip_sum<NARROW_PACKS, 8>(item.src, strip, 0, item.src.nrow);
    int64_t col = strip + threadIdx.x;
    if (threadIdx.x < NARROW && col < item.src.ncol) item.dst[col] = adds ? item.dst[col] + sum : sum;
}

/* Whether a kernel has found the weights' gradients, and those of the biases that go with them. */
bool sum_products_together([[maybe_unused]] const nerv_sum_gradients_args *args) {
#ifdef NERV_HOPPER
    if (ELEM_TYPE == NERV_BF16) return nerv_hopper_gradients_bf16(args);
    if (ELEM_TYPE == NERV_FLOAT && args->tf32) return nerv_hopper_gradients_tf32(args);
#endif
    return false;
}

void sum_gradients(const nerv_sum_gradients_args *args) {
    bool together = sum_products_together(args);
    for (int64_t i = 0; i < args->count;) {
        ColumnSums group;
        for (; i < args->count && !group.is_full(); i++) {
            const nerv_gradient_terms *terms = &args->list[i];
            if (has_product(terms) && together) continue;
            if (nerv_product_args weight = product_of(terms, args); has_product(terms)) product(&weight);
            if (!has_column_sums(terms)) continue;
            if (terms->error->nrow > MAX_NARROW_ROWS && !args->adds)
                column_sum(terms->bias, terms->error);
            else
                group.add({*terms->error, real_row_of(terms->bias, 0)}, nerv_ceil_div(terms->error->ncol, NARROW));
        }
        if (group.blocks() > 0)
            launch(args->list->error->device, column_sums_kernel, {dim3(group.blocks()), BLOCK}, group, args->adds);
    }
}

#ifdef ELEM_IS_REAL

/* ---- The norm ---- */

template <int SIZE>
__global__ void __launch_bounds__(BLOCK)
    squares_kernel(double *by_block, const __grid_constant__ Group<nerv_matrix, SIZE> group) {
    int i = group.find();
    unsigned first = group.first_block[i];
    double sum = block_total(group.items[i], true, blockIdx.x - first, group.first_block[i + 1] - first);
    if (threadIdx.x == 0) by_block[blockIdx.x] = sum;
}

__global__ void __launch_bounds__(BLOCK) clip_kernel(clip_target target, const double *by_block, int64_t blocks) {
    double squares = 0;
    await_inputs();
    for (int64_t i = threadIdx.x; i < blocks; i += BLOCK) squares += by_block[i];
    squares = Team{BLOCK, int(threadIdx.x)}.sum(squares);
    if (threadIdx.x == 0) clip_formula(&target, squares);
}

template <int SIZE>
void clip_in_groups(const nerv_clip_args *args) {
    nerv_device *device = args->clipped->device;
    auto blocks_for = [&](const nerv_matrix &m) {
        return nerv_is_empty(&m) ? 0 : nerv_min(total_blocks(m), 4 * gpu_of(device)->multiprocessors);
    };
    int64_t blocks = 0, done = 0;
    for (int64_t i = 0; i < args->count; i++) blocks += blocks_for(args->gradients[i]);
    auto *by_block = static_cast<double *>(nerv_scratch(device, nerv_max(blocks, 1) * sizeof(double)));
    if (!by_block) return;
    for (int64_t i = 0; done < blocks;) {
        Group<nerv_matrix, SIZE> group;
        for (; i < args->count && !group.is_full(); i++) group.add(args->gradients[i], blocks_for(args->gradients[i]));
        if (group.blocks() > 0)
            launch(device, squares_kernel<SIZE>, {dim3(group.blocks()), BLOCK}, by_block + done, group);
        done += group.blocks();
    }
    launch(device, clip_kernel, {dim3(1), BLOCK}, clip_target_of(args), by_block, blocks);
}

void clip_gradients(const nerv_clip_args *args) {
    args->count <= SMALL_GROUP ? clip_in_groups<SMALL_GROUP>(args) : clip_in_groups<LARGE_GROUP>(args);
}

/* ---- The steps ---- */

/* What differs between the steps of a group, in few bytes. */
struct PendingStep {
    enum { WEIGHT, FIRST, SECOND, ROUNDED, GRADIENT, MATRICES };

    void *data[MATRICES];
    double steps;
    uint32_t stride[MATRICES], nrow, ncol;
    bool decays, clears;

    /* False if the sizes do not fit. */
    bool describe(const nerv_pending_update &pending) {
        update_target target = target_of(&pending.update);
        const nerv_matrix matrices[] = {target.weight, target.first, target.second, target.rounded, *pending.gradient};
        bool fits = target.weight.nrow <= UINT32_MAX;
        for (int i = 0; i < MATRICES; i++)
            data[i] = matrices[i].data, stride[i] = matrices[i].stride, fits &= matrices[i].stride <= UINT32_MAX;
        nrow = target.weight.nrow, ncol = target.weight.ncol;
        steps = target.steps, decays = target.decays, clears = pending.clears;
        return fits;
    }

    __device__ nerv_matrix matrix(int which) const {
        nerv_matrix m = {};
        m.data = data[which], m.stride = stride[which];
        return m;
    }
};

/* What they have in common. */
struct StepSettings {
    const double *settings, *guard, *factor;
    double scale;

    StepSettings(const update_target &target)
        : settings(target.settings), guard(target.guard), factor(target.factor), scale(target.scale) {}

    bool operator==(const StepSettings &other) const {
        return settings == other.settings && guard == other.guard && factor == other.factor && scale == other.scale;
    }
};

/* A thread for each pack. */
template <int SIZE>
__global__ void __launch_bounds__(BLOCK)
    steps_kernel(const StepSettings common, const __grid_constant__ Group<PendingStep, SIZE> group) {
    int i = group.find();
    const PendingStep &step = group.items[i];
    uint64_t pack = uint64_t(blockIdx.x - group.first_block[i]) * BLOCK + threadIdx.x;
    uint64_t packs_per_row = nerv_ceil_div(step.ncol, PACK);
    int64_t row = pack / packs_per_row, col = (pack - row * packs_per_row) * PACK;
    await_inputs();
    if (row >= step.nrow) return;
    update_target target = {step.matrix(PendingStep::WEIGHT),
                            step.matrix(PendingStep::FIRST),
                            step.matrix(PendingStep::SECOND),
                            step.matrix(PendingStep::ROUNDED),
                            common.settings,
                            common.guard,
                            common.factor,
                            common.scale,
                            step.steps,
                            step.decays};
    nerv_matrix gradients = step.matrix(PendingStep::GRADIENT);
    int count = nerv_min(PACK, step.ncol - col);
    real *gradient = row_of(&gradients, row) + col;
    update_weights(target, row, col, count, load(gradient, count));
    if (step.clears) store(gradient, Pack<real>{}, count);
}

template <int SIZE>
void apply_in_groups(const nerv_pending_update *list, int64_t count) {
    for (int64_t i = 0; i < count;) {
        Group<PendingStep, SIZE> group;
        StepSettings common = target_of(&list[i].update);
        for (int64_t first = i; i < count && !group.is_full(); i++) {
            if (i > first && !(common == target_of(&list[i].update))) break;
            const nerv_matrix *gradient = list[i].gradient;
            if (PendingStep step; step.describe(list[i])) {
                group.add(step, nerv_ceil_div(gradient->nrow * nerv_ceil_div(gradient->ncol, PACK), BLOCK));
            } else {
                apply_gradient(&list[i].update, gradient);
                if (list[i].clears) fill(gradient, 0);
            }
        }
        if (group.blocks() > 0)
            launch(list->gradient->device, steps_kernel<SIZE>, {dim3(group.blocks()), BLOCK}, common, group);
    }
}

void apply_gradients(const nerv_pending_update *list, int64_t count) {
    count <= SMALL_GROUP ? apply_in_groups<SMALL_GROUP>(list, count) : apply_in_groups<LARGE_GROUP>(list, count);
}

#endif
