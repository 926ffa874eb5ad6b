/* A whole pass of a recurrence in one kernel, by the teams of teams.cuh. Blocks wait for one another, so the launch is
 * cooperative: all of them run, or none yet. */

#if __CUDA_ARCH__ >= 800

#include "matrix/cuda/layers/mma.cuh"
#include "matrix/cuda/layers/pairs.cuh"

#include "matrix/cuda/layers/exchange.cuh"
#include "matrix/cuda/layers/warp_product.cuh"

/* A pair of cells or of outputs of one utterance. */
struct Item {
    unsigned utterance, own; /* in the group, and among the block's */
    int j;                   /* among all */
    bool finishes;           /* or else the thread at most helps to collect its sums */
    int parts;               /* that the thread collects ... */
    unsigned first_part;     /* ... from this byte of a buffer on */
    walk w;                  /* empty unless the thread finishes it */
};

/* Makes the compiler work a value out here and keep it: it can neither do so later, when the thread has no time to
 * spare, nor keep all that follows from it, for which there are no registers. */
template <class T>
__device__ __forceinline__ void pin(T &x) {
    if constexpr (std::is_pointer_v<T>) {
        asm volatile("" : "+l"(x));
    } else if constexpr (std::is_same_v<T, float>) {
        asm volatile("" : "+f"(x));
    } else {
        asm volatile("" : "+r"(x));
    }
}

template <class... T>
__device__ __forceinline__ void pin_all(T &...values) {
    (pin(values), ...);
}

/* Stands in for a product that a pass does not have. */
struct Absent {
    __device__ Absent(const nerv_recurrence &, const Teams &, uint4 *) {}
};

/* What a thread does. A step is so short that every instruction counts, so all that time does not change is worked
 * out once. */
template <bool BACKWARD, bool GRU, bool PROJECTS, int OCTETS>
struct Member {
    static constexpr bool INWARD = !BACKWARD || PROJECTS, OUTWARD = BACKWARD || PROJECTS;
    static constexpr int GATES = GRU ? 3 : 4, GROUP = OCTETS * OCTET;
    static constexpr step_product INWARD_PRODUCT = BACKWARD ? PROJECTION : RECURRENT;
    using Values = gate_values[PAIR];
    using Cells = CellPair<BACKWARD, GRU, PROJECTS>;

    const nerv_recurrence &op;
    const Teams &teams;
    uint4 *shared;
    std::conditional_t<INWARD, WarpProduct<INWARD_PRODUCT, BACKWARD, OCTETS>, Absent> inward;
    std::conditional_t<OUTWARD, WarpProduct<BACKWARD ? RECURRENT : PROJECTION, BACKWARD, OCTETS>, Absent> outward;
    Item cells, outputs;
    Pair<real> carried;          /* by the cells from frame to frame */
    const elem *rows[OCTETS];    /* the lane's first pack of the inward product's operand, at time 0 */
    int lengths[OCTETS];         /* of those utterances */
    int terms, row_step;         /* from that pack to the end of the warp's share, and to the next frame */
    unsigned first_sum, own_sum; /* in shared memory: the lane's first result, and the first split of `cells` */
    unsigned first_part;         /* the lane's first result in a buffer of parts */
    uint32_t turn = 0;           /* of the parts of the outward product */

    __device__ __forceinline__ Member(const nerv_recurrence &op, const Teams &teams, uint4 *shared)
        : op(op), teams(teams), shared(shared), inward(op, teams, shared), outward(op, teams, shared),
          cells(item_of(teams.cells, op.cells, INWARD ? 1 : teams.ways)),
          outputs(item_of(teams.outputs, op.outputs, PROJECTS ? teams.ways : 1)) {
        unsigned lane = threadIdx.x % WARP;
        if constexpr (INWARD) {
            first_sum = teams.splits_start * sizeof(uint4) +
                        sum_offset(inward.split, lane % 4 * PAIR, inward.first_tile * TILE + lane / 4 * PAIR);
            own_sum = teams.splits_start * sizeof(uint4) + sum_offset(0, cells.utterance, cells.own);
            for (int i = threadIdx.x; i < teams.splits_size; i += BLOCK) shared[teams.splits_start + i] = {};
        }
        if constexpr (OUTWARD) {
            first_part = part_offset(outward.first_tile * TILE + lane / 4 * PAIR, lane % 4 * PAIR, blockIdx.x);
            for (int i = teams.operand_start + threadIdx.x; i < teams.shared_size; i += BLOCK) shared[i] = {};
        }
        __syncthreads();
    }

    /* An item beyond the layer's collects the last pair's sums, since every block has to collect some. */
    __device__ __forceinline__ Item item_of(unsigned owned, int all, unsigned ways) const {
        unsigned in_warp = WARP / ways, lane = threadIdx.x % WARP, way = lane / in_warp;
        unsigned first = (threadIdx.x / WARP * in_warp + lane % in_warp) * PAIR, utterance = first / owned;
        int j = blockIdx.x * owned + first % owned, first_block = way * teams.way_parts;
        Item item = {utterance, first % owned, j, utterance < GROUP && j < all && way == 0};
        item.parts = utterance < GROUP ? min(teams.way_parts, teams.blocks - first_block) : 0;
        item.first_part = OUTWARD ? part_offset(min(j, all - PAIR), utterance, first_block) : 0;
        return item;
    }

    __device__ __forceinline__ void take_group(int first_rank) {
        auto member = [&](bool exists, int i) {
            walk w = ranked_walk(&op.layout, blockIdx.z, exists ? first_rank + i : INT64_MAX);
            return w.direction = blockIdx.z, w; /* which tells the compiler that all threads agree on it */
        };
        cells.w = member(cells.finishes, cells.utterance), outputs.w = member(outputs.finishes, outputs.utterance);
        carried = !BACKWARD && cells.w.length > 0 ? load_pair(frame_of(cells, 0).memory) : Pair<real>{};
        if constexpr (INWARD) {
            const nerv_matrix *operand = operand_of(&op, INWARD_PRODUCT, BACKWARD);
            int share = teams.inward.lines * LINE, term = inward.split * share + threadIdx.x % 4 * PACK;
            terms = min((inward.split + 1) * share, op.outputs) - term;
            row_step = blockIdx.z ? -operand->stride : operand->stride;
#pragma unroll
            for (int octet = 0; octet < OCTETS; octet++) {
                walk w = member(true, octet * OCTET + threadIdx.x % WARP / 4);
                rows[octet] = part_at(operand, w, 0, nerv_aligned_outputs(op.outputs)) + term,
                lengths[octet] = w.length;
                pin(rows[octet]);
            }
        }
    }

    __device__ __forceinline__ cell_form form() const { return {GRU, !GRU && op.cell_weights[0].data, PROJECTS}; }

    /* In which the item's elements are 0 and 1. */
    __device__ __forceinline__ frame frame_of(const Item &item, int t) const {
        return frame_from(frame_at(&op, form(), BACKWARD, teams.carry, item.w, t), item.j);
    }

    /* ---- The inward product ---- */

    /* The bytes from the first of the inward product's results to one split of a sum. */
    __device__ __forceinline__ static unsigned sum_offset(unsigned split, unsigned utterance, unsigned sum) {
        return ((split * GROUP + utterance) * pitch_of(OCTETS, BACKWARD) + sum) * sizeof(float);
    }

    __device__ __forceinline__ float2 &sums_from(unsigned first, unsigned split, unsigned utterance,
                                                 unsigned sum) const {
        return *reinterpret_cast<float2 *>(reinterpret_cast<char *>(shared) + first +
                                           sum_offset(split, utterance, sum));
    }

    template <class Work>
    __device__ __forceinline__ void multiply_inward(int t, Work meanwhile) const {
        auto read = [&](int line) {
            constexpr int REACH = decltype(inward)::REACH;
            const elem *first[OCTETS];
            uint4 packs[OCTETS * REACH] = {};
#pragma unroll
            for (int octet = 0; octet < OCTETS; octet++)
                first[octet] = rows[octet] + int64_t(t) * row_step + line * LINE, pin(first[octet]);
            auto load = [&] {
#pragma unroll
                for (int i = 0; i < OCTETS * REACH; i++)
                    if (t < lengths[i / REACH] && (line + i % REACH) * LINE < terms)
                        packs[i] = load_shared_pack(first[i / REACH] + i % REACH * LINE);
            };
            auto is_complete = [&] { return are_written(packs); };
            await(load, is_complete, [&] {
                if (line == 0) meanwhile();
            });
            return [=](int octet, int later) { return rounded(packs[octet * REACH + later]); };
        };
        if (!inward.takes_part) meanwhile();
        inward.run(read, [&](const float(&sums)[4], int octet, int tile) {
#pragma unroll
            for (int u = 0; u < PAIR; u++)
                sums_from(first_sum, 0, octet * OCTET + u, tile * TILE) = {sums[u], sums[2 + u]};
        });
        __syncthreads();
    }

    __device__ __forceinline__ void add_splits(Values &sums) const {
#pragma unroll
        for (int split = 0; split < WARPS; split++) {
            if (split == SPLITS_AT_ONCE && teams.inward.splits <= split) break;
#pragma unroll
            for (int gate = 0; gate < (BACKWARD ? 1 : GATES); gate++) {
                float2 x = sums_from(own_sum, split, 0, gate * teams.cells);
                sums[0].at[gate] = split ? sums[0].at[gate] + x.x : x.x;
                sums[1].at[gate] = split ? sums[1].at[gate] + x.y : x.y;
            }
        }
    }

    /* ---- The outward product ---- */

    __device__ __forceinline__ uint4 *operand() const {
        return shared + teams.operand_start + (PROJECTS ? 0 : turn % 2 * teams.operand_size);
    }

    /* The byte of a buffer for one block's part of a pair of sums. Each lane's results lie together. */
    __device__ __forceinline__ unsigned part_offset(unsigned sum, unsigned utterance, unsigned block) const {
        unsigned run = (sum / TILE * OCTETS + utterance / OCTET) * teams.blocks + block;
        unsigned lane = utterance % OCTET / PAIR * (TILE / PAIR) + sum % TILE / PAIR;
        return (run * WARP + lane) * sizeof(uint4) + utterance % PAIR * sizeof(float2);
    }

    __device__ __forceinline__ char *buffer() const {
        unsigned index = (blockIdx.z * teams.count + blockIdx.y) * 2 + turn % 2;
        return reinterpret_cast<char *>(teams.parts + index * teams.buffer_size);
    }

    __device__ __forceinline__ void set_operand(const Cells &pair) const {
#pragma unroll
        for (int gate = 0; gate < (BACKWARD ? GATES : 1); gate++) {
            unsigned term = gate * teams.cells + cells.own;
            uint4 *line = operand() + (term / LINE * OCTETS + cells.utterance / OCTET) * OCTET_LINE_SIZE;
            elem *place = reinterpret_cast<elem *>(line) + cells.utterance % OCTET * LINE + term % LINE;
            Words<Pair<elem>> words;
            memcpy(&words, &pair.made[gate], sizeof words);
            *reinterpret_cast<decltype(words) *>(place) = words;
        }
    }

    __device__ __forceinline__ void multiply_outward() const {
        auto read = [&](int line) {
            const uint4 *first = operand() + line * OCTETS * OCTET_LINE_SIZE + threadIdx.x % WARP;
            return [=](int octet, int later) { return rounded(first[(later * OCTETS + octet) * OCTET_LINE_SIZE]); };
        };
        char *first = buffer() + first_part;
        outward.run(read, [&](const float(&sums)[4], int octet, int tile) {
            give_parts(first + part_offset(tile * TILE, octet * OCTET, 0), {sums[0], sums[2]}, {sums[1], sums[3]},
                       turn);
        });
    }

    /* Adds up all blocks' parts of an item's sums, which ends the turn. */
    template <class Work>
    __device__ __forceinline__ float2 collect(const Item &item, Work meanwhile) {
        float2 sums = {};
        int done = 0;
        do {
            const char *first = buffer() + (item.first_part + part_offset(0, 0, done));
            float2 parts[PARTS_AT_ONCE] = {}, more;
            auto for_each_part = [&](auto action) {
#pragma unroll
                for (int i = 0; i < PARTS_AT_ONCE; i++) {
                    if (i == PARTS_AT_ONCE / 2 && done + i >= teams.way_parts) break;
                    if (i < item.parts - done) action(parts[i], i);
                }
            };
            auto load = [&] {
                for_each_part([&](float2 &x, int i) { x = load_parts(first + i * WARP * sizeof(uint4)); });
            };
            auto add = [&] {
                uint32_t stale = 0;
                more = sums;
                for_each_part([&](float2 x, int) { stale |= staleness(x, turn), more.x += x.x, more.y += x.y; });
                return stale % 2 == 0;
            };
            await(load, add, [&] {
                if (done == 0) meanwhile();
            });
            sums = more;
        } while ((done += PARTS_AT_ONCE) < teams.way_parts);
#pragma unroll
        for (int ways = 2; ways <= MAX_WAYS && ways <= teams.ways; ways *= 2)
            sums.x += __shfl_xor_sync(~0U, sums.x, WARP / ways), sums.y += __shfl_xor_sync(~0U, sums.y, WARP / ways);
        turn++;
        return sums;
    }

    /* The sums that the step before has sent back to time t; none at an utterance's last frame. */
    template <class Work>
    __device__ __forceinline__ float2 collect_errors(const Item &item, int t, bool first_step, Work meanwhile) {
        if (first_step) return meanwhile(), float2{};
        float2 sums = collect(item, meanwhile);
        return t + 1 < item.w.length ? sums : float2{};
    }

    /* ---- A step ---- */

    __device__ __forceinline__ void begin_step() {
        pin_all(cells.j, cells.w.start, cells.w.slot);
        if constexpr (INWARD) pin_all(first_sum, own_sum, terms, row_step, inward.stored);
        if constexpr (OUTWARD) pin_all(first_part, cells.own, cells.utterance, outward.stored);
        if (OUTWARD && !INWARD) pin_all(cells.parts, cells.first_part);
        if (PROJECTS) pin_all(outputs.j, outputs.w.start, outputs.parts, outputs.first_part);
    }

    /* Brings the inputs of the cells at time t to the second cache. */
    __device__ __forceinline__ void fetch_ahead(int t) const {
        auto fetch = [&](const auto *row) { asm volatile("prefetch.global.L2 [%0];" ::"l"(row)); };
        if (t < 0 || t >= cells.w.length) return;
        frame at = frame_of(cells, t);
        if (BACKWARD) fetch(at.memory);
        if (BACKWARD && GRU) fetch(at.inner);
        if (BACKWARD && !PROJECTS) fetch(at.output);
#pragma unroll
        for (int gate = 0; gate < GATES; gate++) fetch(at.gates + gate * op.cells);
    }

    __device__ __forceinline__ void advance_cells(int t, bool first_step) {
        constexpr int AHEAD = BACKWARD ? -3 : 3;
        bool running = t < cells.w.length;
        frame at = frame_of(cells, t);
        Cells pair = {};
        Values sums = {};
        if (running) pair.read(at);
        auto meanwhile = [&] {
            pin(at.clip);
            if (!OUTWARD) pin(at.next_previous);
            fetch_ahead(t + AHEAD);
        };
        if constexpr (INWARD) {
            multiply_inward(t, meanwhile);
            if (running) add_splits(sums);
        } else {
            float2 errors = collect_errors(cells, t, first_step, meanwhile);
            sums[0].at[0] = errors.x, sums[1].at[0] = errors.y;
        }
        if (running) {
            pair.compute(form(), at, sums, carried);
            OUTWARD ? set_operand(pair) : share(at.next_previous, pair.made[0]);
        }
        __syncthreads();
        if constexpr (OUTWARD)
            if (!BACKWARD || t > 0) multiply_outward();
        if (running) pair.write(at, carried);
    }

    /* Only with a projection. */
    __device__ __forceinline__ void advance_outputs(int t, bool first_step) {
        bool running = t < outputs.w.length;
        frame at = {};
        Pair<elem> errors = {};
        auto meanwhile = [&] {
            at = frame_of(outputs, t);
            if (BACKWARD && running) errors = load_pair(at.output);
            pin(BACKWARD ? at.projection_errors : at.next_previous);
        };
        float2 sums = BACKWARD ? collect_errors(outputs, t, first_step, meanwhile) : collect(outputs, meanwhile);
        if (running && BACKWARD) {
            share(at.projection_errors, rounded_pair(sums.x + widen(errors.at[0]), sums.y + widen(errors.at[1])));
        } else if (running) {
            share(at.next_previous, rounded_pair(sums.x, sums.y));
            store_pair(at.output, rounded_pair(sums.x, sums.y));
        }
    }
};

#endif

/* The grid is blocks x teams x directions. */
template <bool BACKWARD, bool GRU, bool PROJECTS, int OCTETS>
__global__ void __launch_bounds__(BLOCK, 1)
    persistent_kernel(const __grid_constant__ nerv_recurrence op, const __grid_constant__ Teams teams) {
#if __CUDA_ARCH__ >= 800
    extern __shared__ uint4 shared[];
    await_inputs();
    Member<BACKWARD, GRU, PROJECTS, OCTETS> member(op, teams, shared);
    for (int rank = blockIdx.y * member.GROUP; rank < op.layout.slots; rank += teams.count * member.GROUP) {
        member.take_group(rank);
        for (int step = 0, steps = ranked_walk(&op.layout, 0, rank).length; step < steps; step++) {
            int t = BACKWARD ? steps - 1 - step : step;
            member.begin_step();
            if (PROJECTS && BACKWARD) member.advance_outputs(t, step == 0);
            member.advance_cells(t, step == 0);
            if (PROJECTS && !BACKWARD) member.advance_outputs(t, step == 0);
        }
    }
#endif
}

/* Whether rows start on multiples of so many elements. */
bool is_aligned(const nerv_matrix *m, int elements) {
    return reinterpret_cast<uintptr_t>(m->data) % (elements * nerv_type_size(m->type)) == 0 &&
           m->stride % elements == 0;
}

bool suits_persistence(const nerv_recurrence *op) {
    bool suits = gpu_of(op->gates.device)->has_mma && !op->stepwise && (ELEM_TYPE != NERV_FLOAT || op->tf32) &&
                 op->layout.slots > 0 && op->cells % PAIR == 0 && op->outputs % PAIR == 0 &&
                 is_aligned(&op->previous, PACK) && is_aligned(&op->projection_errors, PACK);
    for (const nerv_matrix *m :
         {&op->gates, &op->memory, &op->inner, &op->output, &op->errors, &op->recurrent_errors, &op->peephole_terms})
        suits &= is_aligned(m, PAIR);
    for (int direction = 0; direction < op->directions; direction++)
        for (const nerv_matrix *m : {&op->weights[direction], &op->projection[direction], &op->cell_weights[direction]})
            suits &= is_aligned(m, PAIR) && m->nrow * m->stride <= INT32_MAX;
    return suits;
}

template <bool BACKWARD, int OCTETS>
auto kernel_for(cell_form form) {
    return form.gru        ? persistent_kernel<BACKWARD, true, false, OCTETS>
           : form.projects ? persistent_kernel<BACKWARD, false, true, OCTETS>
                           : persistent_kernel<BACKWARD, false, false, OCTETS>;
}

/* Returns false, having done nothing, for a pass that it does not cover. */
template <bool BACKWARD>
bool run_persistently(const nerv_recurrence *op) {
    nerv_device *device = op->gates.device;
    int shared_limit = gpu_of(device)->cooperative_shared_bytes;
    if (!suits_persistence(op)) return false;
    Teams teams = choose_teams(op, BACKWARD, gpu_of(device)->multiprocessors, shared_limit);
    if (teams.blocks == 0) return false;

    auto kernel =
        teams.octets == 1 ? kernel_for<BACKWARD, 1>(form_of(op)) : kernel_for<BACKWARD, MAX_OCTETS>(form_of(op));
    Shape shape = {dim3(teams.blocks, teams.count, op->directions), BLOCK, teams.shared_size * sizeof(uint4)};
    shape.cooperative = true;
    int64_t uint4s = int64_t(2) * teams.count * op->directions * teams.buffer_size, row_size = teams.blocks * WARP;
    nerv_matrix parts = nerv_wrap(device, ELEM_TYPE, nullptr, uint4s / row_size, row_size * PACK);
    parts.data = nerv_scratch(device, parts.nrow * parts.ncol * sizeof(elem) + carry_size(op) * sizeof(real));
    if (!parts.data ||
        !nerv_cuda_ok(device, cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, shared_limit)))
        return true;
    teams.parts = static_cast<uint4 *>(parts.data), teams.carry = reinterpret_cast<real *>(row_of(&parts, parts.nrow));
    prepare(op, teams.carry, BACKWARD, &parts);
    launch(device, kernel, shape, *op, teams);
    conclude(op, teams.carry);
    return true;
}
