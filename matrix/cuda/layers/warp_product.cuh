/* A warp's share of one of a block's products (teams.cuh), on the tensor cores of sm_80 and later.
 *
 * The weights are their left operand and an octet of utterances the right. Of each line of the operand, lane l has
 * pack l % 4 of utterance l / 4. That makes two products whose terms are out of order, and the fragments of weights are
 * made to match. Of each tile, the lane then has the pair of sums l / 4 for the pair of utterances l % 4. */

template <step_product PRODUCT, bool BACKWARD, int OCTETS>
struct WarpProduct {
    static constexpr bool INWARD = (PRODUCT == RECURRENT) != BACKWARD, HOLDS = PRODUCT == RECURRENT;
    static constexpr int REACH = PACKS / OCTETS; /* lines of the operand that are read at once */
    using Fragments = uint4[2][TILES];           /* of a line, by its halves */
    using Sums = float[OCTETS][TILES][4];

    const nerv_recurrence &op;
    const Teams &teams;
    const Spread &spread;
    bool takes_part;
    int split, first_tile;
    uint4 *shared;
    unsigned stored; /* the lane's first fragment in shared memory; they lie by round, line, tile and half */
    Fragments held[HOLDS ? HELD_LINES : 1];

    __device__ __forceinline__ WarpProduct(const nerv_recurrence &op, const Teams &teams, uint4 *shared)
        : op(op), teams(teams), spread(INWARD ? teams.inward : teams.outward), shared(shared) {
        int warp = threadIdx.x / WARP;
        takes_part = warp < spread.warps;
        split = warp % spread.splits, first_tile = warp / spread.splits * spread.rounds * spread.tiles;
        stored = spread.start + warp * spread.size + threadIdx.x % WARP;
        if (!takes_part) return;
        if constexpr (HOLDS) {
#pragma unroll
            for (int line = 0; line < HELD_LINES; line++) fetch(held[line], 0, line);
        }
        for (int i = spread.held_lines; i < spread.rounds * spread.lines; i++) {
            Fragments fragments;
            INWARD ? fetch(fragments, 0, i) : fetch(fragments, i / spread.lines, i % spread.lines);
#pragma unroll
            for (int k = 0; k < 2 * TILES; k++)
                if (k / 2 < spread.tiles) stored_line(i)[k * WARP] = fragments[k % 2][k / 2];
        }
    }

    __device__ __forceinline__ uint4 *stored_line(int i) const {
        return shared + (stored + (i - spread.held_lines) * spread.tiles * TILE_LINE_SIZE);
    }

    /* Where a sum or a term lies along its side of the weights, and how many more follow it there. On the block's side
     * they are its cells, gate by gate. */
    struct Place {
        int index, left;
    };

    __device__ __forceinline__ Place place_of(unsigned i, bool own) const {
        if (!own) return {int(i), op.outputs - int(i)};
        int gate = PRODUCT == RECURRENT ? i / teams.cells : i >= teams.cells;
        int cell = blockIdx.x * teams.cells + (i - gate * teams.cells);
        return {gate * op.cells + cell,
                gate < (PRODUCT == RECURRENT ? nerv_gate_count(op.cell) : 1) ? op.cells - cell : 0};
    }

    /* Reads a line's fragments from the matrix, whose rows are sums on the way back and terms on the way forward. */
    __device__ __forceinline__ void fetch(Fragments &fragments, int round, int line) const {
        constexpr int PER_WORD = PACK / 4;
        const nerv_matrix *weights = weights_of(&op, PRODUCT, blockIdx.z);
        auto word_at = [&](int row, int col) {
            return reinterpret_cast<const uint32_t *>(row_of(weights, 0) + (row * int(weights->stride) + col));
        };
        int lane = threadIdx.x % WARP;
        Place term = place_of((split * spread.lines + line) * LINE + lane % 4 * PACK, !INWARD);
        uint32_t words[TILES][4][PAIR] = {};
#pragma unroll
        for (int tile = 0; tile < TILES; tile++) {
            Place sum = place_of((first_tile + round * spread.tiles + tile) * TILE + lane / 4 * PAIR, INWARD);
            int count = tile < spread.tiles && line < spread.lines && sum.left > 0 ? term.left / PER_WORD : 0;
#pragma unroll
            for (int i = 0; i < PAIR; i++) {
                Pack<uint32_t, 4> pack = {};
                if (BACKWARD) pack = load<4>(word_at(sum.index + i, term.index), count);
#pragma unroll
                for (int word = 0; word < 4; word++) {
                    int row = term.index + word * PER_WORD + (PER_WORD == 2 ? i : 0);
                    if (!BACKWARD && word < count)
                        pack.at[word] = __ldg(word_at(row, sum.index + (PER_WORD == 2 ? 0 : i)));
                    words[tile][word][i] = pack.at[word];
                }
            }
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

    /* Adds the lines from `first` on, as far as the warp reaches. It multiplies all TILES even where it has fewer, with
     * whatever follows them in shared memory. */
    template <bool FIRST_ARE_HELD, class Read>
    __device__ __forceinline__ void add_lines(Sums &sums, int round, int first, Read read) const {
        auto pack = read(first);
        const uint4 *own = stored_line(round * spread.lines + first + (FIRST_ARE_HELD ? HELD_LINES : 0));
#pragma unroll
        for (int line = 0; line < REACH; line++) {
            if (line > 0 && first + line >= spread.lines) break;
            bool is_held = FIRST_ARE_HELD && line < HELD_LINES;
            uint4 x[OCTETS];
#pragma unroll
            for (int octet = 0; octet < OCTETS; octet++) x[octet] = pack(octet, line);
#pragma unroll
            for (int k = 0; k < 2 * TILES; k++) {
                int half = k / TILES, tile = k % TILES;
                uint4 weights = is_held ? held[line][half][tile] : own[(2 * tile + half) * WARP];
#pragma unroll
                for (int octet = 0; octet < OCTETS; octet++)
                    multiply_add(sums[octet][tile], weights, half ? x[octet].z : x[octet].x,
                                 half ? x[octet].w : x[octet].y);
            }
            if (!is_held) own += spread.tiles * TILE_LINE_SIZE;
        }
    }

    /* read(line) gives a function of an octet and of a number of lines after that one, which gives the lane's pack.
     * deliver(sums, octet, tile) takes the result for each of the warp's tiles. */
    template <class Read, class Deliver>
    __device__ __forceinline__ void run(Read read, Deliver deliver) const {
        if (!takes_part) return;
        int round = 0;
        do {
            Sums sums = {};
            bool starts_held = HOLDS && round == 0;
            if (starts_held) add_lines<HOLDS>(sums, 0, 0, read);
            for (int first = starts_held ? REACH : 0; first < spread.lines; first += REACH)
                add_lines<false>(sums, round, first, read);
#pragma unroll
            for (int i = 0; i < OCTETS * TILES; i++)
                if (i / OCTETS < spread.tiles)
                    deliver(sums[i % OCTETS][i / OCTETS], i % OCTETS, round * spread.tiles + i / OCTETS);
        } while (!INWARD && ++round < spread.rounds);
    }
};
