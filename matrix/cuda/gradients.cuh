/* Clipping and applying all the gradients of a network. A launch takes a group of matrices as its argument, so a
 * recording needs no table in memory, and gives each a range of its blocks. */

template <class Item, int SIZE>
struct Group {
    Item items[SIZE];
    unsigned first_block[SIZE + 1] = {};
    int count = 0;

    void add(const Item &item, int64_t blocks) {
        items[count] = item;
        first_block[count + 1] = first_block[count] + unsigned(blocks);
        count++;
    }

    bool is_full() const { return count == SIZE; }
    unsigned blocks() const { return first_block[count]; }

    /* The item that this block works on. */
    __device__ int find() const {
        int i = 0;
        while (blockIdx.x >= first_block[i + 1]) i++;
        return i;
    }
};

constexpr size_t MAX_ARGUMENT_BYTES = 4096;

/* ---- The norm ---- */

using Gradients = Group<nerv_matrix, 64>;
static_assert(sizeof(Gradients) + sizeof(double *) <= MAX_ARGUMENT_BYTES);

__global__ void __launch_bounds__(BLOCK) squares_kernel(double *by_block, const __grid_constant__ Gradients group) {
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

void clip_gradients(const nerv_clip_args *args) {
    nerv_device *device = args->clipped->device;
    auto blocks_for = [&](const nerv_matrix &m) {
        return nerv_is_empty(&m) ? 0 : nerv_min(total_blocks(m), 4 * gpu_of(device)->multiprocessors);
    };
    int64_t blocks = 0, done = 0;
    for (int64_t i = 0; i < args->count; i++) blocks += blocks_for(args->gradients[i]);
    auto *by_block = static_cast<double *>(nerv_scratch(device, nerv_max(blocks, 1) * sizeof(double)));
    if (!by_block) return;
    for (int64_t i = 0; done < blocks;) {
        Gradients group;
        for (; i < args->count && !group.is_full(); i++) group.add(args->gradients[i], blocks_for(args->gradients[i]));
        if (group.blocks() > 0) launch(device, squares_kernel, {dim3(group.blocks()), BLOCK}, by_block + done, group);
        done += group.blocks();
    }
    launch(device, clip_kernel, {dim3(1), BLOCK}, clip_target_of(args), by_block, blocks);
}

/* ---- The steps ---- */

struct PendingStep {
    update_target target;
    nerv_matrix gradient;
    bool clears;
};

using PendingSteps = Group<PendingStep, 11>;
static_assert(sizeof(PendingSteps) <= MAX_ARGUMENT_BYTES);

/* A thread for each pack. */
__global__ void __launch_bounds__(BLOCK) steps_kernel(const __grid_constant__ PendingSteps group) {
    int i = group.find();
    const PendingStep &step = group.items[i];
    uint64_t pack = uint64_t(blockIdx.x - group.first_block[i]) * BLOCK + threadIdx.x;
    uint64_t packs_per_row = nerv_ceil_div(step.gradient.ncol, PACK);
    int64_t row = pack / packs_per_row, col = (pack - row * packs_per_row) * PACK;
    await_inputs();
    if (row >= step.gradient.nrow) return;
    int count = nerv_min(PACK, step.gradient.ncol - col);
    real *gradient = row_of(&step.gradient, row) + col;
    update_weights(step.target, row, col, count, load(gradient, count));
    if (step.clears) store(gradient, Pack<real>{}, count);
}

void apply_gradients(const nerv_pending_update *list, int64_t count) {
    for (int64_t i = 0; i < count;) {
        PendingSteps group;
        for (; i < count && !group.is_full(); i++) {
            const nerv_matrix &gradient = *list[i].gradient;
            group.add({target_of(&list[i].update), gradient, list[i].clears},
                      nerv_ceil_div(gradient.nrow * nerv_ceil_div(gradient.ncol, PACK), BLOCK));
        }
        if (group.blocks() > 0) launch(list->gradient->device, steps_kernel, {dim3(group.blocks()), BLOCK}, group);
    }
}
