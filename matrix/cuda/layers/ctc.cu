/* CTC on a GPU, in three kernels: each frame's normalizer; both sweeps of every utterance side by side, with a thread
 * for each pair of states; and each frame's gradient, whose sums have a fixed order. */
#include "matrix/cuda/template.h"

namespace {

#include "matrix/cuda/launch.cuh"
#include "matrix/generic/ctc_steps.h"

constexpr int MAX_STRIP = 512; /* pairs that are swept at once; more take further strips */
constexpr int AHEAD = 4;       /* frames whose logits are fetched while those before them are swept */

enum Role { FORWARD, BACKWARD, LINKING, ROLE_COUNT }; /* of a block of the second kernel */

struct alignas(16) Pair {
    double blank, label;
};

/* Chains the positions of an utterance that hold one label. */
struct Link {
    int32_t next;  /* or -1 */
    int32_t label; /* at the first of a chain, and otherwise 0 */
};

struct Outcome {
    double score;
    int64_t count;
};

/* A nerv_ctc_args by value, with the scratch memory. */
struct Ctc {
    nerv_layout layout;
    const int32_t *used;
    nerv_matrix logits, targets, weights, log_likelihood, gradient, tally;
    double *guard;
    real smoothing;
    int64_t pairs;           /* the most that an utterance has */
    Pair *sweeps;            /* 2 x rows x pairs */
    Outcome *outcomes;       /* by slot */
    normalizer *normalizers; /* by row */
    real *even_scores;       /* by row, with smoothing: the mean log-probability */
    Link *links;             /* slots x pairs */

    __device__ Pair *line(int role, int64_t row) const { return sweeps + (int64_t(role) * layout.rows + row) * pairs; }
    __device__ int label(int slot, int j) const { return int(nerv_read(&targets, slot, j)); }
};

/* ---- A warp for each row ---- */

template <class F>
__device__ real across_warp(real value, F combine) {
    for (int distance = WARP / 2; distance > 0; distance /= 2)
        value = combine(value, __shfl_xor_sync(~0U, value, distance));
    return value;
}

__device__ real warp_sum(real value) {
    return across_warp(value, [](real a, real b) { return a + b; });
}

__device__ int64_t row_of_warp() { return (int64_t(blockIdx.x) * BLOCK + threadIdx.x) / WARP; }

__global__ void __launch_bounds__(BLOCK) normalize(const __grid_constant__ Ctc c) {
    int64_t row = row_of_warp();
    int lane = threadIdx.x % WARP;
    await_inputs();
    if (row >= c.layout.rows) return;
    const elem *x = row_of(&c.logits, row);
    real max = -INFINITY, sum = 0; /* a NaN shows in the sum */
    for (int64_t k = lane; k < c.logits.ncol; k += WARP) max = fmax(max, widen(x[k]));
    max = across_warp(max, [](real a, real b) { return fmax(a, b); });
    for (int64_t k = lane; k < c.logits.ncol; k += WARP) sum += exp(widen(x[k]) - max);
    sum = warp_sum(sum);
    normalizer by = {max, log(sum)};
    if (lane == 0) c.normalizers[row] = by;
    if (c.smoothing == 0) return;
    real even = 0;
    for (int64_t k = lane; k < c.logits.ncol; k += WARP) even += log_probability(x[k], by);
    even = warp_sum(even);
    if (lane == 0) c.even_scores[row] = even / real(c.logits.ncol);
}

__global__ void __launch_bounds__(BLOCK) write_gradient(const __grid_constant__ Ctc c) {
    int64_t row = row_of_warp();
    int lane = threadIdx.x % WARP;
    await_inputs();
    if (row >= c.layout.rows) return;
    elem *gradient = row_of(&c.gradient, row);
    int slot = c.layout.owner[row];
    if (slot < 0 || slot >= *c.used || !is_finite(c.outcomes[slot].score)) {
        for (int64_t k = lane; k < c.logits.ncol; k += WARP) gradient[k] = narrow(0);
        return;
    }
    const elem *x = row_of(&c.logits, row);
    normalizer by = c.normalizers[row];
    real weight = c.weights.data ? *real_row_of(&c.weights, slot) : 1;
    auto gradient_of = [&](real own, real taken) {
        return narrow(weight * class_gradient(own, taken, c.smoothing, c.logits.ncol));
    };
    for (int64_t k = lane; k < c.logits.ncol; k += WARP) gradient[k] = gradient_of(log_probability(x[k], by), 0);
    __syncwarp(); /* the blank and the labels are now written again */

    const Pair *forward = c.line(FORWARD, row), *backward = c.line(BACKWARD, row);
    const Link *links = c.links + slot * c.pairs;
    double score = c.outcomes[slot].score;
    int count = int(c.outcomes[slot].count);
    real blank = log_probability(x[0], by), blanks = 0;
    for (int j = lane; j <= count; j += WARP)
        blanks += occupancy(forward[j].blank, backward[count - j].blank, blank, score);
    blanks = warp_sum(blanks);
    if (lane == 0) gradient[0] = gradient_of(blank, blanks);
    for (int first = lane; first < count; first += WARP) {
        int label = links[first].label;
        if (label == 0) continue;
        real own = log_probability(x[label], by), taken = 0;
        for (int j = first; j >= 0; j = links[j].next)
            taken += occupancy(forward[j].label, backward[count - 1 - j].label, own, score);
        gradient[label] = gradient_of(own, taken);
    }
}

/* ---- A block for each utterance and role ---- */

struct Target {
    int count, repeats, faults;
};

__device__ Target inspect_target(const Ctc &c, int slot, const nerv_fault_site &site) {
    __shared__ Target target;
    if (threadIdx.x == 0) target = {};
    __syncthreads();
    for (int j = threadIdx.x; j < c.targets.ncol; j += blockDim.x)
        if (nerv_read(&c.targets, slot, j) != NERV_NO_LABEL) atomicMax(&target.count, j + 1);
    __syncthreads();
    for (int j = threadIdx.x; j < target.count; j += blockDim.x) {
        double label = nerv_read(&c.targets, slot, j);
        if (j > 0 && label == nerv_read(&c.targets, slot, j - 1)) atomicAdd(&target.repeats, 1);
        if (label != 0 && nerv_is_index(label, site.limit)) continue;
        atomicAdd(&target.faults, 1);
        if (blockIdx.y == FORWARD) report_bad_index(site, label, slot);
    }
    __syncthreads();
    return target;
}

__device__ void link_labels(const Ctc &c, int slot, int count) {
    Link *links = c.links + slot * c.pairs;
    for (int j = threadIdx.x; j < count; j += blockDim.x) links[j].label = c.label(slot, j);
    __syncthreads();
    for (int j = threadIdx.x; j < count; j += blockDim.x) {
        int label = links[j].label, next = j + 1;
        while (next < count && links[next].label != label) next++;
        links[j].next = next < count ? next : -1;
    }
    __syncthreads();
    for (int j = threadIdx.x; j < count; j += blockDim.x)
        if (links[j].next >= 0) links[links[j].next].label = 0;
}

/* What a thread needs of one frame. */
struct Frame {
    elem blank, label;
    normalizer by;
    double edge; /* for a strip's first thread: the label before its own, at the frame before */
};

/* Sweeps the pairs from `first_pair` on, one for each thread, through all frames. */
__device__ void sweep_strip(const Ctc &c, int slot, int count, int role, int first_pair) {
    __shared__ double labels[2][MAX_STRIP + 1]; /* of the frame before, by its parity; thread i writes i + 1 */
    int frames = c.layout.length[slot], step = role == FORWARD ? 1 : -1, j = first_pair + threadIdx.x;
    int64_t first_row = c.layout.first[slot] + (role == FORWARD ? 0 : frames - 1);
    int position = role == FORWARD ? j : count - 1 - j, label = j < count ? c.label(slot, position) : 0;
    bool repeats = j > 0 && j < count && label == c.label(slot, position - step);

    auto fetch = [&](int t) {
        t = min(t, frames - 1);
        int64_t row = first_row + step * t;
        const elem *x = row_of(&c.logits, row);
        bool has_edge = threadIdx.x == 0 && j > 0 && t > 0;
        return Frame{x[0], x[label], c.normalizers[row], has_edge ? c.line(role, row - step)[j - 1].label : IMPOSSIBLE};
    };
    Frame coming[AHEAD];
#pragma unroll
    for (int k = 0; k < AHEAD; k++) coming[k] = fetch(k);
    Pair own = {initial_blank(j), IMPOSSIBLE};
    Pair *result = c.line(role, first_row) + j;
    for (int start = 0; start < frames; start += AHEAD) {
        Frame present[AHEAD];
#pragma unroll
        for (int k = 0; k < AHEAD; k++) present[k] = coming[k];
#pragma unroll
        for (int k = 0; k < AHEAD; k++) coming[k] = fetch(start + AHEAD + k);
#pragma unroll
        for (int k = 0; k < AHEAD; k++, result += step * c.pairs) {
            const Frame &frame = present[k];
            labels[k % 2][threadIdx.x + 1] = own.label;
            __syncthreads();
            if (j > count || start + k >= frames) continue;
            double before = threadIdx.x == 0 ? frame.edge : labels[k % 2][threadIdx.x];
            advance_pair(&own.blank, &own.label, before, repeats, log_probability(frame.blank, frame.by),
                         log_probability(frame.label, frame.by));
            *result = own;
        }
    }
    __syncthreads(); /* the next strip reads this one's results */
}

__device__ void book(const Ctc &c, int slot, const Target &target, bool too_short) {
    int frames = c.layout.length[slot], count = target.count;
    double score = target.faults ? NAN : too_short ? -INFINITY : 0;
    if (score == 0 && frames > 0) {
        const Pair *last = c.line(FORWARD, c.layout.first[slot] + frames - 1);
        score = final_score(last[count].blank, count > 0 ? last[count - 1].label : IMPOSSIBLE);
    }
    c.outcomes[slot] = {score, count};
    if (c.smoothing != 0 && is_finite(score)) {
        double even = 0;
        for (int t = 0; t < frames; t++) even += c.even_scores[c.layout.first[slot] + t];
        score = smoothed_score(score, even, c.smoothing);
    }
    if (c.log_likelihood.data) *real_row_of(&c.log_likelihood, slot) = real(score);
    tally_utterance(c.tally.data ? static_cast<double *>(nerv_at(&c.tally, slot, 0)) : nullptr, c.guard, score,
                    too_short, frames);
}

/* A bad label gives a NaN loss, which trips the guard. */
__global__ void __launch_bounds__(MAX_STRIP)
    sweep(const __grid_constant__ Ctc c, const __grid_constant__ nerv_fault_site site) {
    int slot = blockIdx.x, role = blockIdx.y;
    bool leads = role == FORWARD && threadIdx.x == 0;
    await_inputs();
    if (slot >= *c.used) {
        if (leads && c.log_likelihood.data) *real_row_of(&c.log_likelihood, slot) = 0;
        return;
    }
    Target target = inspect_target(c, slot, site);
    int frames = c.layout.length[slot];
    bool too_short = !target.faults && frames < target.count + target.repeats;
    if (!target.faults && !too_short && frames > 0) {
        if (role == LINKING) return link_labels(c, slot, target.count);
        for (int first_pair = 0; first_pair <= target.count; first_pair += blockDim.x)
            sweep_strip(c, slot, target.count, role, first_pair);
    }
    if (leads) book(c, slot, target, too_short);
}

void loss(const nerv_ctc_args *args) {
    nerv_device *device = args->logits->device;
    int64_t rows = args->layout->rows, slots = args->layout->slots, pairs = args->targets->ncol + 1;
    Ctc c = {*args->layout,
             args->utterances->frames,
             *args->logits,
             *args->targets,
             optional(args->weights),
             optional(args->log_likelihood),
             optional(args->gradient),
             optional(args->tally),
             static_cast<double *>(optional(args->guard).data),
             real(args->smoothing),
             pairs};
    int64_t swept = (args->gradient ? 2 : 1) * rows * pairs;
    int64_t bytes = swept * sizeof(Pair) + slots * (sizeof(Outcome) + pairs * sizeof(Link)) +
                    rows * (sizeof(normalizer) + sizeof(real));
    c.sweeps = static_cast<Pair *>(nerv_scratch(device, bytes + 1));
    if (!c.sweeps) return;
    c.outcomes = reinterpret_cast<Outcome *>(c.sweeps + swept);
    c.normalizers = reinterpret_cast<normalizer *>(c.outcomes + slots);
    c.even_scores = reinterpret_cast<real *>(c.normalizers + rows);
    c.links = reinterpret_cast<Link *>(c.even_scores + rows);
    nerv_fault_site site = nerv_cuda_fault_site(device, args->site, NERV_CTC_LABEL, c.logits.ncol);
    site.least = 1;

    Shape by_row = {dim3(nerv_ceil_div(rows, BLOCK / WARP)), BLOCK};
    Shape by_utterance = {dim3(slots, args->gradient ? ROLE_COUNT : 1),
                          dim3(nerv_min(nerv_round_up(pairs, WARP), MAX_STRIP))};
    if (rows > 0) launch(device, normalize, by_row, c);
    if (slots > 0) launch(device, sweep, by_utterance, c, site);
    if (rows > 0 && args->gradient) launch(device, write_gradient, by_row, c);
}

} // namespace

extern const nerv_ctc_kernels NERV_FAMILY(ctc) = {.loss = loss};
