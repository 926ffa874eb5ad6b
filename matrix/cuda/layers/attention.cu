/* Attention on the GPU, in the manner of FlashAttention. A block owns some frames of one head, and steps through the
 * other frames that they meet. Going forward and for dq it owns queries; for dk and dv it owns keys, and works the
 * weights out once more. So every sum has one owner, and results repeat.
 *
 * The passes leave their products to a class of Tiles. That gives each thread ROWS of the OWN frames and COLS of a
 * STEP of others, with LANES neighbouring threads to a row:
 *
 *   own(i), other(j)           where the thread's frames lie among those
 *   read_grain(src)            as many elements as are sure to be aligned
 *   prefetch()                 starts what the first step needs
 *   step(first)                moves to the others from `first` on
 *   dots(scores, which)        scores = task.own[which] . task.others[which]
 *   note(j)                    of an other frame that is a query
 *   add(sums, scores, which)   sums += scores task.others[which]
 *   store(m, sums)             writes the own frames of m
 *
 * A block's sums cover COLUMNS of the head; a wider one has a block along y for each such strip. */
#include "matrix/cuda/template.h"

namespace {

#include "matrix/cuda/launch.cuh"
#include "matrix/generic/formulas.h"

#include "matrix/generic/attention_steps.h"

enum Pass { FORWARD, TO_QUERIES, TO_KEYS };

/* What the pass to the queries leaves of each for the pass to the keys. */
struct alignas(16) Note {
    real log_sum, mean;
    uint32_t seed;
};

/* A block's work. */
struct Task {
    const attention_job &job;
    attention_head head;
    const nerv_matrix *own[2], *others[2];
    Note *notes;        /* by frame */
    frame_range owned;  /* empty beyond the utterance */
    frame_range met;    /* the others that any owned frame meets ... */
    frame_range common; /* ... and that all of them do */
    bool owns_keys;

    /* No kernel writes a layout, so this need not await its inputs. */
    __device__ __forceinline__ Task(const attention_job &job, Note *all_notes, Pass pass, int size)
        : job(job), own{pass == TO_KEYS ? &job.k : &job.q, pass == TO_KEYS ? &job.v : &job.dy},
          others{pass == TO_KEYS ? &job.q : &job.k, pass == TO_KEYS ? &job.dy : &job.v}, owns_keys(pass == TO_KEYS) {
        unsigned tiles = tiles_of(job, size), tile = blockIdx.x / job.heads;
        head = head_of(&job, job.layout.by_length[tile / tiles], blockIdx.x % job.heads);
        notes = all_notes + (int64_t(head.head) * job.layout.rows + head.first);
        owned.begin = job.skipped + tile % tiles * size, owned.end = min(owned.begin + size, head.length);
        frame_range first = met_by(owned.begin), last = met_by(owned.end - 1);
        met = {first.begin, last.end}, common = {last.begin, first.end};
    }

    static __host__ __device__ int tiles_of(const attention_job &job, int size) {
        return (max(1, job.layout.longest - job.skipped) + size - 1) / size;
    }

    __device__ __forceinline__ frame_range met_by(int frame) const {
        return owns_keys ? queries_of(&job, &head, frame) : keys_of(&job, &head, frame);
    }

    __device__ __forceinline__ elem *row(const nerv_matrix *m, int frame) const {
        return head_row(&job, &head, m, frame);
    }
};

#include "matrix/cuda/layers/plain_tiles.cuh"
#ifndef NERV_ELEMENT_double
#include "matrix/cuda/layers/tensor_tiles.cuh"
#endif

/* Scores and log sums are in base 2, whose power is one instruction. */
__device__ __forceinline__ real power_of_two(real x) {
#ifdef NERV_ELEMENT_double
    return exp2(x);
#else
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
#endif
}

/* The warps of the grid share out the rows. */
__device__ __forceinline__ void clear_blanks(const attention_job &job, const nerv_matrix &m) {
    int64_t warps = int64_t(gridDim.x) * (blockDim.x / WARP);
    int lane = threadIdx.x % WARP;
    if (blockIdx.y > 0) return;
    for (int64_t first = int64_t(blockIdx.x) * (blockDim.x / WARP) + threadIdx.x / WARP; first < m.nrow;
         first += WARP * warps) {
        int64_t own = first + lane * warps;
        for (unsigned blank = __ballot_sync(~0U, own < m.nrow && is_blank(&job, own)); blank; blank &= blank - 1) {
            elem *row = row_of(&m, first + (__ffs(blank) - 1) * warps);
#pragma unroll 1
            for (int64_t col = lane; col < m.ncol; col += WARP) row[col] = 0;
        }
    }
}

/* A thread's share of a block's work. */
template <class Tiles>
struct Worker : Tiles {
    static constexpr int ROWS = Tiles::ROWS, COLS = Tiles::COLS;
    using Scores = typename Tiles::Scores;
    using Tiles::task;

    int frames[ROWS]; /* those beyond the utterance stand in for its last */
    frame_range meets[ROWS];

    __device__ __forceinline__ Worker(const Task &task) : Tiles(task) {
        each_row([&](int i) {
            frames[i] = min(task.owned.begin + Tiles::own(i), task.owned.end - 1);
            meets[i] = task.met_by(frames[i]);
        });
    }

    template <class F>
    static __device__ __forceinline__ void each_row(F f) {
#pragma unroll
        for (int i = 0; i < ROWS; i++) f(i);
    }

    template <class F>
    static __device__ __forceinline__ void each_score(F f) {
#pragma unroll
        for (int j = 0; j < COLS; j++) each_row([&](int i) { f(i, j); });
    }

    /* Joins a value from each thread of a row; all get the result. */
    template <class F>
    static __device__ __forceinline__ real across(real value, F join) {
#pragma unroll
        for (int step = 1; step < Tiles::LANES; step *= 2) value = join(value, __shfl_xor_sync(~0U, value, step));
        return value;
    }

    static __device__ __forceinline__ real sum_across(real value) {
        return across(value, [](real a, real b) { return a + b; });
    }

    template <class Sums>
    static __device__ __forceinline__ void scale_row(Sums &sums, int i, real factor) {
#pragma unroll
        for (real &sum : sums[i]) sum *= factor;
    }

    /* Of the strips, the first writes what they all find. */
    __device__ __forceinline__ bool writes(int i) const {
        return blockIdx.y == 0 && task.owned.begin + Tiles::own(i) < task.owned.end;
    }

    __device__ __forceinline__ bool writes_for_row(int i) const { return writes(i) && threadIdx.x % Tiles::LANES == 0; }

    __device__ __forceinline__ bool sees(int i, int other) const {
        return other >= meets[i].begin && other < meets[i].end;
    }

    /* Waits for the inputs and zeroes the blanks of the results. Returns whether the block owns any frames. */
    template <class... Results>
    __device__ __forceinline__ bool begin(const Results &...results) {
        bool owns_frames = task.owned.begin < task.owned.end;
        await_inputs();
        if (owns_frames) this->prefetch();
        (clear_blanks(task.job, results), ...);
        return owns_frames;
    }

    /* Gives scores that are yet to be scaled, and minus infinity where a query does not see a key. */
    __device__ __forceinline__ void find_scores(Scores &scores, int first) {
        const attention_job &job = task.job;
        this->dots(scores, 0);
        if (job.relative.data) {
            each_score([&](int i, int j) {
                int other = min(first + Tiles::other(j), task.met.end - 1);
                int query = task.owns_keys ? other : frames[i], key = task.owns_keys ? frames[i] : other;
                scores[i][j] +=
                    widen(terms_of(&job, &task.head, &job.relative, query)[clipped_distance(&job, query, key)]);
            });
        }
        if (first < task.common.begin || first + Tiles::STEP > task.common.end)
            each_score(
                [&](int i, int j) { scores[i][j] = sees(i, first + Tiles::other(j)) ? scores[i][j] : -INFINITY; });
    }

    __device__ __forceinline__ uint32_t seed_of(int i) const {
        return task.job.threshold ? query_seed(&task.job, &task.head, frames[i]) : 0;
    }

    /* For own frames that are queries. */
    __device__ __forceinline__ void take_notes(Note (&notes)[ROWS]) const {
        constexpr int GRAIN = Tiles::GRAIN;
        const attention_job &job = task.job;
        each_row([&](int i) { notes[i] = {*log_sum_of(&job, &task.head, frames[i]), 0, seed_of(i)}; });
#pragma unroll 1
        for (int strip = 0; strip < job.width; strip += Tiles::COLUMNS) {
#pragma unroll
            for (int offset = 0; offset < Tiles::COLUMNS; offset += Tiles::LANES * GRAIN) {
                int col = strip + offset + threadIdx.x % Tiles::LANES * GRAIN;
                bool inside = col < job.width; /* reading all the same lets the reads start together */
                each_row([&](int i) {
                    auto dy = Tiles::read_grain(task.row(&job.dy, frames[i]) + (inside ? col : 0));
                    auto y = Tiles::read_grain(task.row(&job.y, frames[i]) + (inside ? col : 0));
                    real sum = 0;
#pragma unroll
                    for (int k = 0; k < GRAIN; k++) sum += widen(dy.at[k]) * widen(y.at[k]);
                    notes[i].mean += inside ? sum : 0;
                });
            }
        }
        each_row([&](int i) {
            notes[i].mean = sum_across(notes[i].mean);
            if (writes_for_row(i)) task.notes[frames[i]] = notes[i];
        });
    }
};

__device__ __forceinline__ real dropout_factor(const attention_job &job, uint32_t seed, int key) {
    return is_dropped(job.threshold, seed, key) ? 0 : job.boost;
}

template <class Tiles>
__device__ __forceinline__ void forward(const Task &task) {
    const attention_job &job = task.job;
    Worker<Tiles> w(task);
    if (!w.begin(job.y)) return;
    const real scale = job.scale * real(M_LOG2E);
    real peak[Tiles::ROWS], total[Tiles::ROWS] = {};
    uint32_t seeds[Tiles::ROWS];
    typename Tiles::Sums sums = {};
    w.each_row([&](int i) { peak[i] = LEAST_SCORE, seeds[i] = w.seed_of(i); });
    for (int first = task.met.begin; first < task.met.end; first += Tiles::STEP) {
        typename Tiles::Scores weights;
        w.step(first);
        w.find_scores(weights, first);
        w.each_row([&](int i) {
            real top = weights[i][0];
#pragma unroll
            for (real score : weights[i]) top = fmax(top, score);
            top = fmax(peak[i], scale * w.across(top, [](real a, real b) { return fmax(a, b); }));
            real fade = power_of_two(peak[i] - top);
            peak[i] = top, total[i] *= fade;
            w.scale_row(sums, i, fade);
        });
        w.each_score([&](int i, int j) { total[i] += weights[i][j] = power_of_two(scale * weights[i][j] - peak[i]); });
        if (job.threshold)
            w.each_score([&](int i, int j) { weights[i][j] *= dropout_factor(job, seeds[i], first + w.other(j)); });
        w.add(sums, weights, 1);
    }
    w.each_row([&](int i) {
        real sum = w.sum_across(total[i]);
        w.scale_row(sums, i, 1 / sum);
        if (w.writes_for_row(i)) *log_sum_of(&job, &task.head, w.frames[i]) = peak[i] + log2(sum);
    });
    w.store(&job.y, sums);
}

/* Gives the weights after dropout, and the gradients at the scores. note_of(i, j) is that of a score's query. */
template <class Tiles, class F>
__device__ __forceinline__ void differentiate(Worker<Tiles> &w, typename Tiles::Scores &weights,
                                              typename Tiles::Scores &gradients, int first, F note_of) {
    const attention_job &job = w.task.job;
    const real scale = job.scale * real(M_LOG2E);
    w.step(first);
    w.find_scores(weights, first);
    w.dots(gradients, 1);
    auto finish = [&](bool drops) {
        w.each_score([&](int i, int j) {
            Note note = note_of(i, j);
            real factor =
                drops ? dropout_factor(job, note.seed, w.task.owns_keys ? w.frames[i] : first + w.other(j)) : 1;
            real weight = power_of_two(scale * weights[i][j] - note.log_sum);
            gradients[i][j] = score_gradient(weight, factor * gradients[i][j], note.mean, job.scale);
            weights[i][j] = factor * weight;
        });
    };
    job.threshold ? finish(true) : finish(false);
}

template <class Tiles>
__device__ __forceinline__ void to_queries(const Task &task) {
    const attention_job &job = task.job;
    Worker<Tiles> w(task);
    if (!w.begin(job.dq)) return;
    Note notes[Tiles::ROWS];
    real behind[Tiles::ROWS] = {}, ahead[Tiles::ROWS] = {}; /* the gradients of the two terms for clipped distances */
    auto d_terms = [&](int i) { return terms_of(&job, &task.head, &job.d_relative, w.frames[i]); };
    typename Tiles::Sums dq = {};
    w.take_notes(notes);
    for (int first = task.met.begin; first < task.met.end; first += Tiles::STEP) {
        typename Tiles::Scores weights, gradients;
        differentiate(w, weights, gradients, first, [&](int i, int) { return notes[i]; });
        if (job.relative.data) {
            w.each_score([&](int i, int j) {
                int distance = first + w.other(j) - w.frames[i];
                behind[i] += distance <= -job.reach ? gradients[i][j] : 0;
                ahead[i] += distance >= job.reach ? gradients[i][j] : 0;
                if (abs(distance) < job.reach && w.writes(i)) d_terms(i)[distance] = narrow(gradients[i][j]);
            });
        }
        w.add(dq, gradients, 0);
    }
    w.store(&job.dq, dq);
    if (!job.relative.data) return;
    w.each_row([&](int i) {
        elem back = narrow(w.sum_across(behind[i])), front = narrow(w.sum_across(ahead[i]));
        if (w.writes_for_row(i)) d_terms(i)[-job.reach] = back, d_terms(i)[job.reach] = front;
    });
}

template <class Tiles>
__device__ __forceinline__ void to_keys(const Task &task) {
    Worker<Tiles> w(task);
    if (!w.begin(task.job.dk, task.job.dv)) return;
    typename Tiles::Sums dk = {}, dv = {};
    for (int first = task.met.begin; first < task.met.end; first += Tiles::STEP) {
        typename Tiles::Scores weights, gradients;
        differentiate(w, weights, gradients, first, [&](int, int j) { return w.note(j); });
        w.add(dv, weights, 1);
        w.add(dk, gradients, 0);
    }
    w.store(&task.job.dk, dk);
    w.store(&task.job.dv, dv);
}

template <Pass PASS, class Tiles>
__global__ void __launch_bounds__(Tiles::THREADS, 2)
    attention_kernel(const __grid_constant__ attention_job job, Note *notes) {
    if constexpr (Tiles::EXISTS) {
        Task task(job, notes, PASS, Tiles::OWN);
        if constexpr (PASS == FORWARD) forward<Tiles>(task);
        if constexpr (PASS == TO_QUERIES) to_queries<Tiles>(task);
        if constexpr (PASS == TO_KEYS) to_keys<Tiles>(task);
    }
}

template <Pass PASS, class Tiles>
void launch_pass(const attention_job &job, Note *notes) {
    nerv_device *device = job.q.device;
    auto kernel = attention_kernel<PASS, Tiles>;
    int64_t blocks = int64_t(Task::tiles_of(job, Tiles::OWN)) * job.heads * job.layout.slots;
    Shape shape = {dim3(blocks, nerv_ceil_div(job.width, Tiles::COLUMNS)), Tiles::THREADS, Tiles::SHARED_BYTES};
    if (nerv_cuda_ok(device,
                     cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, shape.shared_bytes)))
        launch(device, kernel, shape, job, notes);
}

template <template <Pass> class Tiles>
void run_passes(const attention_job &job) {
    if (!job.dy.data) return launch_pass<FORWARD, Tiles<FORWARD>>(job, nullptr);
    auto *notes = static_cast<Note *>(nerv_scratch(job.q.device, job.q.nrow * job.heads * int64_t(sizeof(Note))));
    if (!notes) return;
    launch_pass<TO_QUERIES, Tiles<TO_QUERIES>>(job, notes);
    launch_pass<TO_KEYS, Tiles<TO_KEYS>>(job, notes);
}

/* For a layout without slots, which has no blocks to do that. */
void clear_results(const nerv_attention_args *args) {
    for (const nerv_matrix *m : {args->dy ? args->dq : args->y, args->dk, args->dv})
        if (m) m->device->kernels[ELEM_TYPE]->fill(m, 0);
}

void attend(const nerv_attention_args *args) {
    if (args->layout->slots == 0) return clear_results(args);
    attention_job job = attention_job_of(args);
#ifndef NERV_ELEMENT_double
    if ((ELEM_TYPE == NERV_BF16 || args->tf32) && suits_tensor_tiles(job))
        return job.width <= 64 ? run_passes<NarrowTiles>(job) : run_passes<WideTiles>(job);
#endif
    run_passes<PlainTiles>(job);
}

} // namespace

extern const nerv_attention_kernels NERV_FAMILY(attention) = {attend};
