/* A warp's share of one of a block's products (teams.cuh), on the tensor cores of sm_80 and later.
 *
 * The weights are their left operand and an octet of utterances the right. Of each line of the operand, lane l has
 * pack l % 4 of utterance l / 4. That makes two products whose terms are out of order, and the fragments of weights are
 * made to match. Of each tile, the lane then has the pair of sums l / 4 for the pair of utterances l % 4. */

/* The tensor cores ignore the last 13 bits of a float, so this rounds it. */
__device__ __forceinline__ uint4 rounded(uint4 x) {
#ifdef NERV_ELEMENT_float
    for (uint32_t *word : {&x.x, &x.y, &x.z, &x.w})
        asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(*word) : "f"(__uint_as_float(*word)));
#endif
    return x;
}

/* sums[2 s + u] is the lane's sum s for its utterance u. */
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

template <step_product PRODUCT, bool BACKWARD, int OCTETS>
struct WarpProduct {
    static constexpr bool INWARD = (PRODUCT == RECURRENT) != BACKWARD, HOLDS = PRODUCT == RECURRENT;
    using Fragments = uint4[2][TILES]; /* of a line, by its halves */
    using Packs = uint4[OCTETS * LINES];
    using Sums = float[OCTETS][TILES][4];

    const nerv_recurrence &op;
    const Teams &teams;
    const Spread &spread;
    bool takes_part;
    int split, first_tile;
    uint4 *shared;
    unsigned stored; /* the lane's first fragment in shared memory; they lie by round, line, tile and half */
    Fragments held[HOLDS ? LINES : 1];

    __device__ __forceinline__ WarpProduct(const nerv_recurrence &op, const Teams &teams, uint4 *shared)
        : op(op), teams(teams), spread(INWARD ? teams.inward : teams.outward), shared(shared) {
        int warp = threadIdx.x / WARP;
        takes_part = warp < spread.warps;
        split = warp % spread.splits, first_tile = warp / spread.splits * spread.rounds * spread.tiles;
        stored = spread.start + warp * spread.size + threadIdx.x % WARP;
        if (!takes_part) return;
        if constexpr (HOLDS) {
#pragma unroll
            for (int line = 0; line < LINES; line++) fetch(held[line], 0, line);
        }
        for (int i = spread.held_lines; i < spread.rounds * spread.lines; i++) {
            Fragments fragments;
            fetch(fragments, i / spread.lines, i % spread.lines);
#pragma unroll
            for (int k = 0; k < 2 * TILES; k++)
                if (k / 2 < spread.tiles) stored_line(i)[k * WARP] = fragments[k % 2][k / 2];
        }
    }

    __device__ __forceinline__ uint4 *stored_line(int i) const {
        return shared + (stored + (i - spread.held_lines) * spread.tiles * TILE_LINE_SIZE);
    }

    /* Where a sum or a term lies along its side of the weights, or -1 if it is padding. On the block's side they are
     * its cells, gate by gate. */
    __device__ __forceinline__ int place_of(int i, bool own) const {
        if (!own) return i < op.outputs ? i : -1;
        int gate = i / teams.cells, cell = blockIdx.x * teams.cells + i % teams.cells;
        return gate < (PRODUCT == RECURRENT ? nerv_gate_count(op.cell) : 1) && cell < op.cells ? gate * op.cells + cell
                                                                                               : -1;
    }

    /* Reads a line's fragments from the matrix, whose rows are sums on the way back and terms on the way forward. */
    __device__ __forceinline__ void fetch(Fragments &fragments, int round, int line) const {
        constexpr int PER_WORD = PACK / 4;
        const nerv_matrix *weights = weights_of(&op, PRODUCT, blockIdx.z);
        int lane = threadIdx.x % WARP, first_term = (split * spread.lines + line) * LINE + lane % 4 * PACK;
        uint32_t words[TILES][4][PAIR] = {};
#pragma unroll
        for (int tile = 0; tile < TILES; tile++)
#pragma unroll
            for (int word = 0; word < 4; word++) {
                int sum = place_of((first_tile + round * spread.tiles + tile) * TILE + lane / 4 * PAIR, INWARD);
                int term = place_of(first_term + word * PER_WORD, !INWARD);
                bool exists = tile < spread.tiles && line < spread.lines && sum >= 0 && term >= 0;
                int first = BACKWARD ? sum * int(weights->stride) + term : term * int(weights->stride) + sum;
                int next = BACKWARD || PER_WORD == 2 ? int(weights->stride) : 1;
#pragma unroll
                for (int i = 0; i < PAIR; i++)
                    if (exists)
                        words[tile][word][i] =
                            __ldg(reinterpret_cast<const uint32_t *>(row_of(weights, 0) + first + i * next));
            }
#pragma unroll
        for (int tile = 0; tile < TILES; tile++) {
#pragma unroll
            for (auto &[a, b] : words[tile]) {
                uint32_t lows = __byte_perm(a, b, 0x5410), highs = __byte_perm(a, b, 0x7632);
                if (!BACKWARD && PER_WORD == 2) a = lows, b = highs; /* from two sums of a term to two terms of a sum */
            }
#pragma unroll
            for (int half = 0; half < 2; half++) {
                auto &near = words[tile][2 * half], &far = words[tile][2 * half + 1];
                fragments[half][tile] = rounded({near[0], near[1], far[0], far[1]});
            }
        }
    }

    /* fragment(half, tile) gives the line's weights. */
    template <class Fragment>
    __device__ __forceinline__ void add_line(Sums &sums, const Packs &packs, int line, Fragment fragment) const {
#pragma unroll
        for (int half = 0; half < 2; half++)
#pragma unroll
            for (int tile = 0; tile < TILES; tile++) {
                uint4 weights = fragment(half, tile);
#pragma unroll
                for (int octet = 0; octet < OCTETS; octet++) {
                    uint4 x = rounded(packs[octet * LINES + line]);
                    multiply_add(sums[octet][tile], weights, half ? x.z : x.x, half ? x.w : x.y);
                }
            }
    }

    /* read(packs, line) gives the lane's packs from that one of the warp's lines on, by octet and line.
     * deliver(sums, octet, tile) takes the result for each of the warp's tiles. */
    template <class Read, class Deliver>
    __device__ __forceinline__ void run(Read read, Deliver deliver) const {
        if (!takes_part) return;
        int round = 0;
        do {
            Sums sums = {};
            int first = 0;
            if constexpr (HOLDS)
                if (round == 0) {
                    Packs packs = {};
                    read(packs, 0);
#pragma unroll
                    for (int line = 0; line < LINES; line++)
                        if (line == 0 || line < spread.lines)
                            add_line(sums, packs, line, [&](int half, int tile) { return held[line][half][tile]; });
                    first = LINES;
                }
            for (; first < spread.lines; first += LINES) {
                Packs packs = {};
                read(packs, first);
#pragma unroll
                for (int line = 0; line < LINES && first + line < spread.lines; line++) {
                    const uint4 *own = stored_line(round * spread.lines + first + line);
                    add_line(sums, packs, line, [&](int half, int tile) {
                        return tile < spread.tiles ? own[(2 * tile + half) * WARP] : uint4{};
                    });
                }
            }
#pragma unroll
            for (int i = 0; i < OCTETS * TILES; i++)
                if (i / OCTETS < spread.tiles)
                    deliver(sums[i % OCTETS][i / OCTETS], i % OCTETS, round * spread.tiles + i / OCTETS);
        } while (!INWARD && ++round < spread.rounds);
    }
};
