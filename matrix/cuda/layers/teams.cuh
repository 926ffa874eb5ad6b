/* Which recurrences the persistent kernel takes, and how it spreads them over the GPU. The choice follows from the
 * shapes alone. */

Stage plan_stage(const nerv_recurrence *op, step_product product, bool backward, int blocks) {
    bool cells = feeds_cells(form_of(op), product, backward), wide = cells && !backward;
    Stage stage = {};
    stage.units = cells ? op->cells : op->outputs, stage.owned = nerv_ceil_div(stage.units, blocks);
    stage.gates = wide ? nerv_gate_count(op->cell) : 1;
    stage.depth = depth_of(op, product, backward), stage.lines = nerv_ceil_div(stage.depth, LINE);
    stage.tiles = nerv_ceil_div(stage.gates * stage.owned, TILE);
    int rows_of_warps = nerv_ceil_div(stage.tiles, wide ? Reach<true>::TILES : Reach<false>::TILES);
    stage.warp_tiles = nerv_ceil_div(stage.tiles, rows_of_warps);
    stage.warp_lines = nerv_ceil_div(stage.lines, std::max(1, WARPS / rows_of_warps));
    stage.splits = nerv_ceil_div(stage.lines, stage.warp_lines);
    stage.pitch = stage.tiles * TILE + PITCH_PADDING;
    return stage;
}

/* Lays out the blocks of such teams, and returns the cycles that a frame of all utterances would take, roughly;
 * infinity if they do not fit. */
double plan_teams(Teams &teams, const nerv_recurrence *op, bool backward, int shared_limit) {
    constexpr double LATENCY = 2000, SHARED_BYTES_PER_CYCLE = 128, CACHE_BYTES_PER_CYCLE = 32;
    int group_size = teams.octets * OCTET;
    int64_t fragments = 0, parts = 0;
    double cycles = 0;
    for (int product = RECURRENT; product <= (form_of(op).projects ? PROJECTION : RECURRENT); product++) {
        Stage &stage = teams.stages[product] = plan_stage(op, step_product(product), backward, teams.blocks);
        if (int64_t(stage.owned) * group_size > ITEMS * BLOCK) return INFINITY;
        int64_t own_fragments = int64_t(stage.tiles) * stage.lines * 2 * WARP;
        int64_t readings = nerv_ceil_div(stage.tiles, stage.warp_tiles) * group_size * stage.depth * sizeof(elem);
        stage.start = fragments, fragments += own_fragments;
        parts = nerv_max(parts,
                         (stage.splits - 1) * (stage.gates > 1 ? Reach<true>::SPLIT_SIZE : Reach<false>::SPLIT_SIZE) +
                             group_size * stage.pitch);
        cycles += LATENCY + own_fragments * sizeof(uint4) / SHARED_BYTES_PER_CYCLE + readings / CACHE_BYTES_PER_CYCLE;
    }
    int64_t bytes = fragments * sizeof(uint4) + parts * sizeof(float);
    if (bytes > shared_limit) return INFINITY;
    teams.fragments = fragments, teams.shared_bytes = bytes;
    return cycles * nerv_ceil_div(op->layout.slots, group_size * teams.count);
}

/* The quickest way, or one of no blocks. */
Teams choose_teams(const nerv_recurrence *op, bool backward, int multiprocessors, int shared_limit) {
    Teams best = {};
    double least = INFINITY;
    for (int octets = 1; octets <= MAX_OCTETS; octets++) {
        int most_teams = nerv_min(nerv_ceil_div(op->layout.slots, octets * OCTET), multiprocessors / op->directions);
        for (int count = 1; count <= most_teams; count++) {
            /* More blocks than tiles of cells would only add readers. */
            int blocks = nerv_min(multiprocessors / (count * op->directions), nerv_ceil_div(op->cells, TILE));
            Teams teams = {int(nerv_ceil_div(op->cells, nerv_ceil_div(op->cells, blocks))), count, octets};
            double cycles = plan_teams(teams, op, backward, shared_limit);
            if (cycles < least) least = cycles, best = teams;
        }
    }
    return best;
}

/* Whether each direction's part of a product's operand can be read in packs. */
bool is_in_packs(const nerv_recurrence *op, step_product product, bool backward) {
    const nerv_matrix *m = operand_of(op, product, backward);
    return reinterpret_cast<uintptr_t>(m->data) % sizeof(uint4) == 0 && m->stride % PACK == 0 &&
           depth_of(op, product, backward) % PACK == 0;
}

/* Returns false, having done nothing, for a pass that it does not cover. */
template <bool BACKWARD>
bool run_persistently(const nerv_recurrence *op) {
    nerv_device *device = op->gates.device;
    auto kernel = form_of(op).gru        ? persistent_kernel<BACKWARD, true, false>
                  : form_of(op).projects ? persistent_kernel<BACKWARD, false, true>
                                         : persistent_kernel<BACKWARD, false, false>;
    if (op->stepwise || (ELEM_TYPE == NERV_FLOAT && !op->tf32) || !is_in_packs(op, RECURRENT, BACKWARD) ||
        (form_of(op).projects && !is_in_packs(op, PROJECTION, BACKWARD)))
        return false;
    cudaFuncAttributes code;
    if (!nerv_cuda_ok(device, cudaFuncGetAttributes(&code, kernel))) return true;
    int shared_limit = gpu_of(device)->cooperative_shared_bytes;
    Teams teams = choose_teams(op, BACKWARD, gpu_of(device)->multiprocessors, shared_limit);
    if (code.ptxVersion < 80 || teams.blocks == 0) return false;

    int64_t fragments = int64_t(op->directions) * teams.blocks * teams.fragments;
    teams.packed =
        static_cast<uint4 *>(nerv_scratch(device, fragments * sizeof(uint4) + carry_size(op) * sizeof(real)));
    if (!teams.packed ||
        !nerv_cuda_ok(device, cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, shared_limit)))
        return true;
    teams.carry = reinterpret_cast<real *>(teams.packed + fragments);
    dim3 packers(nerv_ceil_div(teams.fragments, BLOCK), teams.blocks, op->directions);
    Shape shape = {dim3(teams.blocks, teams.count, op->directions), BLOCK, size_t(teams.shared_bytes)};
    shape.cooperative = true;
    prepare(op, teams.carry, BACKWARD, true);
    launch(device, pack_fragments<BACKWARD>, {packers, BLOCK}, *op, teams);
    launch(device, kernel, shape, *op, teams);
    conclude(op, teams.carry);
    return true;
}
