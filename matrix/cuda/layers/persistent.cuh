/* A whole pass of a recurrence in one kernel, on the tensor cores of sm_80 and later.
 *
 * A team of blocks takes a group of utterances in one direction. Each block owns some cells, and some outputs of any
 * projection, and keeps the weights that lead to them in shared memory. For each product it reads its operand whole,
 * as the team has written it (exchange.cuh), multiplies, and finishes what it owns with the formulas of
 * recurrent_cells.h. Blocks wait for one another, so the launch is cooperative: all of them run, or none yet.
 *
 * The weights are the left operand of the tensor cores, in tiles of 16 of the block's sums, and the utterances are
 * the right, 8 at a time. The inner dimension goes by lines of 64 bytes, of which lane l loads the pack l % 4 for
 * utterance l / 4. That makes two products, whose terms are out of order; the weights are packed to match. */

constexpr int WARPS = BLOCK / WARP, TILE = 16, LINE = 4 * PACK;
constexpr int OCTET = 8, MAX_OCTETS = 2; /* of utterances in a group */
constexpr int ITEMS = 2;                 /* the most cells or outputs, over all utterances, that a thread finishes */
constexpr int PITCH_PADDING = 4;         /* spreads a warp's stores of sums over all banks */

/* A product is wide if it has a sum for each gate. */
template <bool WIDE>
struct Reach {
    static constexpr int TILES = WIDE ? 4 : 2, LINES = WIDE ? 4 : 6; /* that a warp holds in registers at once */
    static constexpr int SPLIT_SIZE = (WIDE ? MAX_GATES : 1) * ITEMS * BLOCK + MAX_OCTETS * OCTET * PITCH_PADDING;
};

/* One of a step's products, as a block sees it. */
struct Stage {
    int units, owned; /* cells or outputs: in all, and of each block */
    int gates;        /* sums for each unit; the block has `owned` of the first, then of the second... */
    int depth, lines, tiles;
    int warp_tiles, warp_lines; /* of each warp ... */
    int splits;                 /* ... so that this many share each sum */
    int pitch;                  /* of the parts of sums, between one utterance and the next */
    int start;                  /* of its fragments among the block's */
};

struct Teams {
    int blocks, count; /* in each team, and teams in each direction */
    int octets;        /* in a group; team i takes the groups i, i + count, ... in order of length */
    Stage stages[PRODUCT_COUNT];
    int fragments; /* of each block. One is what a lane gives to one product of the tensor cores */
    int shared_bytes;
    uint4 *packed; /* fragments by direction, block, stage, tile, line, half of the line, and lane */
    real *carry;
};

template <bool BACKWARD>
__global__ void __launch_bounds__(BLOCK)
    pack_fragments(const __grid_constant__ nerv_recurrence op, const __grid_constant__ Teams teams) {
    constexpr int PER_WORD = PACK / 4;
    int index = blockIdx.x * BLOCK + threadIdx.x, block = blockIdx.y, direction = blockIdx.z;
    await_inputs();
    if (index >= teams.fragments) return;
    step_product product = form_of(&op).projects && index >= teams.stages[PROJECTION].start ? PROJECTION : RECURRENT;
    const Stage &stage = teams.stages[product];
    const nerv_matrix *weights = weights_of(&op, product, direction);
    int lane = index % WARP, half = index / WARP % 2, place = (index - stage.start) / (2 * WARP);
    int tile = place / stage.lines, line = place % stage.lines;
    Pack<elem> fragment = pack_of([&](int i) {
        int word = i / PER_WORD, sum = tile * TILE + word % 2 * 8 + lane / 4;
        int term = line * LINE + lane % 4 * PACK + (2 * half + word / 2) * PER_WORD + i % PER_WORD;
        int gate = sum / stage.owned, unit = block * stage.owned + sum % stage.owned;
        if (gate >= stage.gates || unit >= stage.units || term >= stage.depth) return elem(0);
        return BACKWARD ? row_of(weights, unit)[term] : row_of(weights, term)[gate * stage.units + unit];
    });
    uint4 *packed = teams.packed + (int64_t(direction) * teams.blocks + block) * teams.fragments;
    store<Rows::any>(reinterpret_cast<elem *>(packed + index), fragment, PACK);
}

#if __CUDA_ARCH__ >= 800

/* The tensor cores ignore the last 13 bits of a float, so this rounds it. Infinity and NaN stay what they are. */
__device__ __forceinline__ uint4 rounded(uint4 x) {
#ifdef NERV_ELEMENT_float
    for (uint32_t *word : {&x.x, &x.y, &x.z, &x.w})
        asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(*word) : "f"(__uint_as_float(*word)));
#endif
    return x;
}

/* sums[2 h + u] is for sum 8 h + lane / 4 of the tile, and utterance 2 (lane % 4) + u of the octet. */
__device__ __forceinline__ void multiply_add(float (&sums)[4], uint4 weights, uint32_t first, uint32_t second) {
    asm("mma.sync.aligned."
#ifdef NERV_ELEMENT_bf16
        "m16n8k16.row.col.f32.bf16.bf16.f32"
#else
        "m16n8k8.row.col.f32.tf32.tf32.f32"
#endif
        " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(weights.x), "r"(weights.y), "r"(weights.z), "r"(weights.w), "r"(first), "r"(second));
}

/* What a thread does for one of a step's products: its warp's share of the sums, and then its own cells or outputs.
 * A step is so short that every instruction counts, so all that does not change with time is worked out once. */
template <bool BACKWARD, bool GRU, bool PROJECTS, step_product PRODUCT>
struct Duty {
    static constexpr bool CELLS = PRODUCT == (BACKWARD && PROJECTS ? PROJECTION : RECURRENT);
    static constexpr int GATES = GRU ? 3 : 4, SUMS = CELLS && !BACKWARD ? GATES : 1;
    using Size = Reach<(SUMS > 1)>;
    static constexpr int TILES = Size::TILES, LINES = Size::LINES;

    const nerv_recurrence &op;
    const Teams &teams;
    const Stage &stage;
    const uint4 *fragments; /* the lane's first */
    float *parts;           /* the block's parts of sums: by split, utterance and sum */
    int tiles, first_line, end_line, first_part;
    uint4 held[TILES][2 * LINES];

    walk operands[MAX_OCTETS];
    struct Item {
        walk w; /* empty if the thread has no such item */
        int j, first_part;
    } items[ITEMS];

    __device__ __forceinline__ Duty(const nerv_recurrence &op, const Teams &teams, uint4 *shared)
        : op(op), teams(teams), stage(teams.stages[PRODUCT]),
          parts(reinterpret_cast<float *>(shared + teams.fragments)) {
        int warp = threadIdx.x / WARP, lane = threadIdx.x % WARP;
        int split = warp % stage.splits, first_tile = warp / stage.splits * stage.warp_tiles;
        tiles = min(stage.warp_tiles, stage.tiles - first_tile);
        first_line = split * stage.warp_lines, end_line = min(first_line + stage.warp_lines, stage.lines);
        fragments = shared + stage.start + first_tile * stage.lines * 2 * WARP + lane;
        first_part = split * Size::SPLIT_SIZE + lane % 4 * 2 * stage.pitch + first_tile * TILE + lane / 4;
        if (keeps_fragments() && tiles > 0) fetch_fragments(first_line);
    }

    __device__ __forceinline__ void take_group(int first_rank) {
        auto member = [&](int i, bool exists) {
            walk w =
                ranked_walk(&op.layout, blockIdx.z, exists && i < teams.octets * OCTET ? first_rank + i : INT64_MAX);
            return w.direction = blockIdx.z, w; /* which tells the compiler that all threads agree on it */
        };
#pragma unroll
        for (int octet = 0; octet < MAX_OCTETS; octet++)
            operands[octet] = member(octet * OCTET + threadIdx.x % WARP / 4, true);
#pragma unroll
        for (int i = 0; i < ITEMS; i++) {
            int item = i * BLOCK + threadIdx.x, utterance = item / stage.owned, own = item % stage.owned;
            int j = blockIdx.x * stage.owned + own;
            items[i] = {member(utterance, j < stage.units), j, utterance * stage.pitch + own};
        }
    }

    /* Whether the warp's weights stay in its registers from step to step. */
    __device__ __forceinline__ bool keeps_fragments() const { return !PROJECTS && stage.warp_lines <= LINES; }

    __device__ __forceinline__ void fetch_fragments(int line) {
#pragma unroll
        for (int tile = 0; tile < TILES; tile++)
#pragma unroll
            for (int half = 0; half < 2 * LINES; half++) /* beyond the warp's share, any that exist will do */
                held[tile][half] =
                    fragments[(min(tile, tiles - 1) * stage.lines + min(line + half / 2, end_line - 1)) * 2 * WARP +
                              half % 2 * WARP];
    }

    /* Waits for the lane's packs of the lines from this one. */
    __device__ __forceinline__ void await_packs(uint4 (&packs)[MAX_OCTETS][LINES], int line, int t) const {
        constexpr int PATIENCE = 1 << 24; /* seconds' worth, after which an error is better than a hung GPU */
        int first_term = line * LINE + threadIdx.x % 4 * PACK, terms = min(end_line * LINE, stage.depth) - first_term;
        const elem *rows[MAX_OCTETS];
#pragma unroll
        for (int octet = 0; octet < MAX_OCTETS; octet++)
            rows[octet] = operand_at(&op, PRODUCT, BACKWARD, operands[octet], t);
        for (int attempt = 0;; attempt++) {
            Inspection inspection;
#pragma unroll
            for (int octet = 0; octet < MAX_OCTETS; octet++)
#pragma unroll
                for (int i = 0; i < LINES; i++)
                    if (rows[octet] && i * LINE < terms)
                        packs[octet][i] = load_shared_pack(rows[octet] + first_term + i * LINE);
#pragma unroll
            for (int octet = 0; octet < MAX_OCTETS; octet++)
#pragma unroll
                for (int i = 0; i < LINES; i++) inspection.add(packs[octet][i]);
            if (inspection.is_complete()) break;
            if (attempt == PATIENCE) __trap();
        }
        __syncwarp();
    }

    __device__ __forceinline__ void multiply(int t) {
        float sums[MAX_OCTETS][TILES][4] = {};
        for (int line = first_line; line < end_line; line += LINES) {
            if (!keeps_fragments()) fetch_fragments(line); /* while the operand is on its way */
            uint4 packs[MAX_OCTETS][LINES] = {};
            await_packs(packs, line, t);
#pragma unroll
            for (int octet = 0; octet < MAX_OCTETS; octet++)
#pragma unroll
                for (int i = 0; i < LINES; i++) {
                    if ((octet > 0 && octet >= teams.octets) || (i > 0 && line + i >= end_line)) break;
                    uint4 x = rounded(packs[octet][i]);
#pragma unroll
                    for (int tile = 0; tile < TILES; tile++)
                        multiply_add(sums[octet][tile], held[tile][2 * i], x.x, x.y);
#pragma unroll
                    for (int tile = 0; tile < TILES; tile++)
                        multiply_add(sums[octet][tile], held[tile][2 * i + 1], x.z, x.w);
                }
        }
#pragma unroll
        for (int octet = 0; octet < MAX_OCTETS; octet++) {
            if (octet > 0 && octet >= teams.octets) break;
#pragma unroll
            for (int i = 0; i < 4 * TILES; i++)
                if (i / 4 < tiles)
                    parts[first_part + (octet * OCTET + i % 2) * stage.pitch + i / 2 * 8] = sums[octet][i / 4][i % 4];
        }
    }

    __device__ __forceinline__ gate_sums sums_of(const Item &item) const {
        gate_sums sums = {};
#pragma unroll
        for (int first = 0; first < WARPS; first += 4) {
            if (first > 0 && first >= stage.splits) break;
#pragma unroll
            for (int gate = 0; gate < SUMS; gate++)
#pragma unroll
                for (int split = first; split < first + 4; split++)
                    if (split == 0 || split < stage.splits)
                        sums.at[gate] += parts[item.first_part + gate * stage.owned + split * Size::SPLIT_SIZE];
        }
        return sums;
    }

    __device__ __forceinline__ cell_form form() const { return {GRU, !GRU && form_of(&op).peepholes, PROJECTS}; }

    __device__ __forceinline__ frame frame_of(const Item &item, int t) const {
        return frame_at(&op, form(), BACKWARD, teams.carry, item.w, t);
    }

    /* Brings what an item will read and share at time t to the second cache, where waiting for it costs less. */
    __device__ __forceinline__ void fetch_ahead(const Item &item, int t) const {
        auto fetch = [&](const auto *row) { asm volatile("prefetch.global.L2 [%0];" ::"l"(row + item.j)); };
        if (BACKWARD ? t < 0 : t >= item.w.length) return;
        frame at = frame_of(item, t);
        if (!(CELLS && PROJECTS)) fetch(BACKWARD ? at.output : part_at(&op.previous, item.w, t, op.outputs));
        if (!CELLS && BACKWARD) fetch(at.projection_errors);
        if (CELLS) fetch(at.memory);
        if (CELLS && (BACKWARD ? GRU : PROJECTS)) fetch(at.inner);
#pragma unroll
        for (int gate = 0; gate < (CELLS ? GATES : 0); gate++) {
            fetch(at.gates + gate * op.cells);
            if (BACKWARD) fetch((GRU ? at.recurrent_errors : at.errors) + gate * op.cells);
        }
    }

    __device__ __forceinline__ void advance(int t) {
        constexpr int AHEAD = BACKWARD ? -4 : 4;
        cell_inputs inputs[ITEMS];
#pragma unroll
        for (int i = 0; i < ITEMS; i++) {
            if (t >= items[i].w.length) continue;
            frame at = frame_of(items[i], t);
            if (CELLS) inputs[i] = read_cell(form(), BACKWARD, &at, items[i].j);
            if (!CELLS && BACKWARD) inputs[i].error = at.output[items[i].j];
            fetch_ahead(items[i], t + AHEAD);
        }
        if (tiles > 0) multiply(t);
        __syncthreads();
#pragma unroll
        for (int i = 0; i < ITEMS; i++) {
            if (t >= items[i].w.length) continue;
            frame at = frame_of(items[i], t);
            gate_sums sums = sums_of(items[i]);
            int j = items[i].j;
            if (CELLS && BACKWARD) backward_cell(form(), &at, j, inputs[i], sums.at[0]);
            if (CELLS && !BACKWARD) forward_cell(form(), &at, j, inputs[i], sums);
            if (!CELLS && BACKWARD) share(&at.projection_errors[j], sums.at[0] + widen(inputs[i].error));
            if (!CELLS && !BACKWARD) emit_output(&at, j, sums.at[0]);
        }
        __syncthreads();
    }
};

#endif

/* The grid is blocks x teams x directions. */
template <bool BACKWARD, bool GRU, bool PROJECTS>
__global__ void __launch_bounds__(BLOCK, 1)
    persistent_kernel(const __grid_constant__ nerv_recurrence op, const __grid_constant__ Teams teams) {
#if __CUDA_ARCH__ >= 800
    extern __shared__ uint4 fragments[];
    await_inputs();
    const uint4 *packed = teams.packed + (int64_t(blockIdx.z) * teams.blocks + blockIdx.x) * teams.fragments;
#pragma unroll 8
    for (int i = threadIdx.x; i < teams.fragments; i += BLOCK) fragments[i] = rounded(packed[i]);
    __syncthreads();

    Duty<BACKWARD, GRU, PROJECTS, RECURRENT> recurrent(op, teams, fragments);
    Duty<BACKWARD, GRU, PROJECTS, PROJECTS ? PROJECTION : RECURRENT> projection(op, teams, fragments);
    int group_size = teams.octets * OCTET;
    for (int rank = blockIdx.y * group_size; rank < op.layout.slots; rank += teams.count * group_size) {
        recurrent.take_group(rank);
        if (PROJECTS) projection.take_group(rank);
        for (int step = 0, steps = ranked_walk(&op.layout, 0, rank).length; step < steps; step++) {
            int t = BACKWARD ? steps - 1 - step : step;
            recurrent.advance(t);
            if (PROJECTS) projection.advance(t);
        }
    }
#endif
}
