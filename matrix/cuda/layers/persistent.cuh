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

/* The tiles and the lines that a warp holds in registers at once. Only the forward pass has many sums for each cell. */
template <bool WIDE>
struct Reach {
    static constexpr int TILES = WIDE ? 4 : 2, LINES = WIDE ? 4 : 6;
};
constexpr int HELD_FRAGMENTS = 32;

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

/* Waits for a lane's packs of some lines. `rows` are NULL for utterances that have none. */
template <int LINES>
__device__ __forceinline__ void await_lines(uint4 (&packs)[LINES][MAX_OCTETS], const elem *const (&rows)[MAX_OCTETS],
                                            int first_term, int end_term) {
    constexpr int PATIENCE = 1 << 24; /* seconds' worth, after which an error is better than a hung GPU */
    for (int attempt = 0;; attempt++) {
#pragma unroll
        for (int line = 0; line < LINES; line++)
#pragma unroll
            for (int octet = 0; octet < MAX_OCTETS; octet++) {
                int term = first_term + line * LINE;
                packs[line][octet] = {};
                if (rows[octet] && term < end_term) packs[line][octet] = load_shared_pack(rows[octet] + term);
            }
        Inspection inspection;
#pragma unroll
        for (auto &line : packs)
#pragma unroll
            for (uint4 pack : line) inspection.add(pack);
        if (inspection.is_complete()) break;
        if (attempt == PATIENCE) __trap();
    }
    __syncwarp();
}

/* What a block works with. */
struct Workshop {
    const nerv_recurrence &op;
    const Teams &teams;
    const uint4 *fragments;
    float *parts;      /* of sums: by split, utterance and sum */
    const walk *walks; /* of the group */
    uint4 held[HELD_FRAGMENTS];
    bool holds_all; /* the warp's fragments, which then stay in `held` */

    /* A warp's share of a product. It fetches its fragments first, while the operand is on its way. */
    template <bool WIDE>
    __device__ __forceinline__ void multiply(const Stage &stage, const elem *const (&rows)[MAX_OCTETS]) {
        constexpr int TILES = Reach<WIDE>::TILES, LINES = Reach<WIDE>::LINES;
        static_assert(2 * TILES * LINES <= HELD_FRAGMENTS);
        int warp = threadIdx.x / WARP, lane = threadIdx.x % WARP, split = warp % stage.splits;
        int first_tile = warp / stage.splits * stage.warp_tiles,
            tiles = min(stage.warp_tiles, stage.tiles - first_tile);
        int begin = split * stage.warp_lines, end = min(begin + stage.warp_lines, stage.lines);
        if (tiles <= 0) return;
        float sums[TILES][MAX_OCTETS][4] = {};
        for (int first_line = begin; first_line < end; first_line += LINES) {
            if (!holds_all) {
                const uint4 *own = fragments + stage.start + (first_tile * stage.lines + first_line) * 2 * WARP + lane;
#pragma unroll
                for (int i = 0; i < 2 * TILES * LINES; i++) {
                    int tile = i / (2 * LINES), half_line = i % (2 * LINES);
                    held[i] = {};
                    if (tile < tiles && first_line + half_line / 2 < end)
                        held[i] = own[(tile * stage.lines * 2 + half_line) * WARP];
                }
            }
            uint4 packs[LINES][MAX_OCTETS];
            await_lines(packs, rows, first_line * LINE + lane % 4 * PACK, min(end * LINE, stage.depth));
#pragma unroll
            for (int octet = 0; octet < MAX_OCTETS; octet++)
#pragma unroll
                for (int half_line = 0; half_line < 2 * LINES; half_line++) {
                    if (octet >= teams.octets || first_line + half_line / 2 >= end) break;
                    uint4 x = rounded(packs[half_line / 2][octet]);
#pragma unroll
                    for (int tile = 0; tile < TILES; tile++)
                        multiply_add(sums[tile][octet], held[tile * 2 * LINES + half_line], half_line % 2 ? x.z : x.x,
                                     half_line % 2 ? x.w : x.y);
                }
        }
        holds_all = !form_of(&op).projects && stage.warp_lines <= LINES;
        float *own = parts + (split * teams.octets * OCTET + lane % 4 * 2) * stage.pitch + first_tile * TILE + lane / 4;
#pragma unroll
        for (int octet = 0; octet < MAX_OCTETS; octet++)
#pragma unroll
            for (int i = 0; i < 4 * TILES; i++)
                if (octet < teams.octets && i / 4 < tiles)
                    own[(octet * OCTET + i % 2) * stage.pitch + i / 2 * 8] = sums[i / 4][octet][i % 4];
    }

    __device__ __forceinline__ float sum_of(const Stage &stage, int utterance, int sum) const {
        const float *first = parts + utterance * stage.pitch + sum;
        float terms[WARPS];
#pragma unroll
        for (int split = 0; split < WARPS; split++)
            terms[split] = split < stage.splits ? first[split * teams.octets * OCTET * stage.pitch] : 0;
        return ((terms[0] + terms[1]) + (terms[2] + terms[3])) + ((terms[4] + terms[5]) + (terms[6] + terms[7]));
    }

    /* Brings what element j will need at time t to the second cache, where waiting for it costs less. */
    template <bool BACKWARD, bool CELLS>
    __device__ __forceinline__ void fetch_ahead(walk w, int t, int j) const {
        auto fetch = [](const void *place) { asm volatile("prefetch.global.L2 [%0];" ::"l"(place)); };
        if (t < 0 || t >= w.length) return;
        cell_form form = form_of(&op);
        frame at = frame_at(&op, teams.carry, w, t);
        if (!CELLS || !form.projects) fetch((BACKWARD ? at.output : at.next_previous) + j);
        if (!CELLS && BACKWARD) fetch(at.projection_errors + j);
        if (!CELLS) return;
        fetch(at.memory + j);
        if (at.inner) fetch(at.inner + j);
#pragma unroll
        for (int gate = 0; gate < MAX_GATES; gate++) {
            if (gate < nerv_gate_count(op.cell)) fetch(at.gates + gate * op.cells + j);
            if (gate < nerv_gate_count(op.cell) && BACKWARD)
                fetch((form.gru ? at.recurrent_errors : at.errors) + gate * op.cells + j);
        }
    }

    /* One product at time t, and the cells or the outputs that it feeds. */
    template <bool BACKWARD, bool CELLS>
    __device__ __forceinline__ void advance(step_product product, int t) {
        constexpr int AHEAD = BACKWARD ? -4 : 4;
        const Stage &stage = teams.stages[product];
        cell_form form = form_of(&op);
        auto for_each_item = [&](auto action) {
#pragma unroll
            for (int i = 0; i < ITEMS; i++) {
                unsigned item = i * BLOCK + threadIdx.x, utterance = item / stage.owned, own = item % stage.owned;
                int j = blockIdx.x * stage.owned + own;
                if (utterance < teams.octets * OCTET && j < stage.units && t < walks[utterance].length)
                    action(i, frame_at(&op, teams.carry, walks[utterance], t), utterance, own, j);
            }
        };
        cell_inputs inputs[ITEMS];
        for_each_item([&](int i, const frame &at, int utterance, int, int j) {
            if (CELLS) inputs[i] = read_cell(form, BACKWARD, &at, j);
            if (!CELLS && BACKWARD) inputs[i].error = at.output[j];
            fetch_ahead<BACKWARD, CELLS>(walks[utterance], t + AHEAD, j);
        });
        const elem *rows[MAX_OCTETS];
#pragma unroll
        for (int octet = 0; octet < MAX_OCTETS; octet++)
            rows[octet] = operand_at(&op, product, BACKWARD, walks[octet * OCTET + threadIdx.x % WARP / 4], t);
        multiply<CELLS && !BACKWARD>(stage, rows);
        __syncthreads();
        for_each_item([&](int i, const frame &at, int utterance, int own, int j) {
            gate_sums sums = {};
#pragma unroll
            for (int gate = 0; gate < (CELLS && !BACKWARD ? MAX_GATES : 1); gate++)
                if (gate < stage.gates) sums.at[gate] = sum_of(stage, utterance, gate * stage.owned + own);
            if (CELLS && BACKWARD) backward_cell(form, &at, j, inputs[i], sums.at[0]);
            if (CELLS && !BACKWARD) forward_cell(form, &at, j, inputs[i], sums);
            if (!CELLS && BACKWARD) share(&at.projection_errors[j], sums.at[0] + widen(inputs[i].error));
            if (!CELLS && !BACKWARD) emit_output(&at, j, sums.at[0]);
        });
        __syncthreads();
    }
};

#endif

/* The grid is blocks x teams x directions. */
template <bool BACKWARD>
__global__ void __launch_bounds__(BLOCK, 1)
    persistent_kernel(const __grid_constant__ nerv_recurrence op, const __grid_constant__ Teams teams) {
#if __CUDA_ARCH__ >= 800
    extern __shared__ uint4 fragments[];
    __shared__ walk walks[MAX_OCTETS * OCTET];
    await_inputs();
    const uint4 *packed = teams.packed + (int64_t(blockIdx.z) * teams.blocks + blockIdx.x) * teams.fragments;
#pragma unroll 8
    for (int i = threadIdx.x; i < teams.fragments; i += BLOCK) fragments[i] = rounded(packed[i]);

    Workshop shop = {op, teams, fragments, reinterpret_cast<float *>(fragments + teams.fragments), walks};
    bool projects = form_of(&op).projects;
    int group_size = teams.octets * OCTET;
    for (int first = blockIdx.y * group_size; first < op.layout.slots; first += teams.count * group_size) {
        __syncthreads();
        if (threadIdx.x < MAX_OCTETS * OCTET)
            walks[threadIdx.x] =
                ranked_walk(&op.layout, blockIdx.z, threadIdx.x < group_size ? first + threadIdx.x : INT64_MAX);
        __syncthreads();
        for (int step = 0, steps = walks[0].length; step < steps; step++) {
            int t = BACKWARD ? steps - 1 - step : step;
            if (BACKWARD && projects) shop.advance<true, false>(RECURRENT, t);
            shop.advance<BACKWARD, true>(BACKWARD && projects ? PROJECTION : RECURRENT, t);
            if (!BACKWARD && projects) shop.advance<false, false>(PROJECTION, t);
        }
    }
#endif
}
