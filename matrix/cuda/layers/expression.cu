/* Expressions on the GPU. A thread takes 32 bytes of values through all the steps, which spreads the cost of decoding
 * them. The last result stays in registers; slots lie in shared memory, since they are chosen at run time. */
#include "matrix/cuda/template.h"

namespace {

#include "matrix/cuda/launch.cuh"
#include "matrix/generic/formulas.h"

#include "matrix/generic/expression_steps.h"

constexpr int LANES = 32 / sizeof(real), THREADS = 128, SHARED_LIMIT = 48 << 10;
using Values = Pack<real, LANES>;
static_assert(NERV_MAX_SLOTS * WARP * sizeof(Values) <= SHARED_LIMIT);

__device__ __forceinline__ Values repeated(real value) {
    return pack_of<real, LANES>([=](int) { return value; });
}

/* A thread's slots. Each is two rows of 16-byte words, a word for each thread, which spreads a warp over the banks. */
struct Slots {
    uint4 *first;
    unsigned threads = blockDim.x;

    __device__ Slots() {
        extern __shared__ uint4 slot_words[];
        auto address = unsigned(__cvta_generic_to_shared(slot_words + threadIdx.x));
        asm volatile("" : "+r"(address)); /* or it would be worked out again for each access */
        first = static_cast<uint4 *>(__cvta_shared_to_generic(address));
    }

    __device__ Values operator[](int slot) const {
        uint4 words[] = {first[2 * slot * threads], first[(2 * slot + 1) * threads]};
        Values values;
        memcpy(&values, words, sizeof values);
        return values;
    }

    __device__ void keep(int slot, const Values &values) const {
        uint4 words[2];
        memcpy(words, &values, sizeof words);
        first[2 * slot * threads] = words[0], first[(2 * slot + 1) * threads] = words[1];
    }
};

__device__ __forceinline__ Values load_values(const step_operand &operand, int64_t offset, int count) {
    if (ELEM_TYPE == REAL_TYPE || operand.holds_real) {
        const real *src = static_cast<const real *>(operand.data) + offset;
        return operand.one_column ? repeated(*src) : load<LANES>(src, count);
    }
    const elem *src = static_cast<const elem *>(operand.data) + offset;
    if (operand.one_column) return repeated(widen(*src));
    Pack<elem, LANES> pack = load<LANES>(src, count);
    return pack_of<real, LANES>([&](int k) { return widen(pack.at[k]); });
}

__device__ __forceinline__ void store_values(const step_operand &operand, int64_t offset, const Values &values,
                                             int count) {
    if (ELEM_TYPE == REAL_TYPE || operand.holds_real)
        return store(static_cast<real *>(operand.data) + offset, values, count);
    store(static_cast<elem *>(operand.data) + offset, pack_of<elem, LANES>([&](int k) { return narrow(values.at[k]); }),
          count);
}

/* With a constant kind and op, only the slots that the formula names are read. */
__device__ __forceinline__ Values apply(nerv_step_kind kind, nerv_map_op op, const coded_step &step, const Slots &slots,
                                        const Values &main) {
    Values a = slots[step.sources[NERV_SOURCE_A]], b = slots[step.sources[NERV_SOURCE_B]];
    Values y = slots[step.sources[NERV_SOURCE_Y]], result;
#pragma unroll
    for (int k = 0; k < LANES; k++)
        result.at[k] = step_formula(kind, op, main.at[k], a.at[k], b.at[k], y.at[k], step.alpha, step.beta);
    return result;
}

__device__ __forceinline__ coded_step read_step(const expression_job &job, int i) {
    struct {
        uint2 at[sizeof(coded_step) / sizeof(uint2)];
    } words = *reinterpret_cast<const decltype(words) *>(&job.steps[i]);
    coded_step step;
    memcpy(&step, &words, sizeof step);
    return step;
}

/* Few warps wait their turn here, so the time goes into each step's chain of latencies. Hence steps are read one ahead,
 * all threads take the same branches, padding too, and the switch is a jump table. */
__global__ void __launch_bounds__(THREADS, 4)
    expression_kernel(int64_t packs, int64_t packs_per_row, int64_t ncol, const __grid_constant__ expression_job job) {
    int64_t pack = int64_t(blockIdx.x) * blockDim.x + threadIdx.x;
    int64_t row = packs == packs_per_row ? 0 : uint64_t(pack) / uint64_t(packs_per_row);
    int64_t col = (pack - row * packs_per_row) * LANES;
    int count = int(nerv_min(LANES, ncol - col));
    Slots slots;
    coded_step next = read_step(job, 0);
    await_inputs();
    if (pack >= packs) return;
    step_row at = locate_row(&job, row);
    Values last = {};
    for (int i = 1; i <= job.step_count; i++) {
        coded_step step = next;
        next = read_step(job, i);
        const step_operand &operand = job.operands[step.operand];
        if (step.sources[NERV_SOURCE_MAIN] != NERV_FROM_LAST) last = slots[step.sources[NERV_SOURCE_MAIN]];
        switch (step.code) {
        case NERV_STEP_CONSTANT: last = repeated(step.alpha); break;
        case NERV_STEP_LOAD: last = load_values(operand, offset_in(&operand, &at, col), count); break;
        case NERV_STEP_STORE:
            store_values(operand, offset_in(&operand, &at, col), at.is_padding ? Values{} : last, count);
            continue;
#define STEP_CASE(kind, name)                                                                                          \
    case STEP_CODE(kind, NERV_MAP_##name):                                                                             \
        last = apply(kind, NERV_MAP_##name, step, slots, last);                                                        \
        break;
#define MAP_OP(name, inputs, scalars, formula)
#define MAP_GRADIENTS STEP_CASES
#include "matrix/generic/map_ops.def"
#undef MAP_OP
        default: __builtin_unreachable();
        }
#pragma unroll
        for (real &value : last.at) value = value * step.scale + step.shift;
        if (step.slot >= 0) slots.keep(step.slot, last);
    }
}

void evaluate(const nerv_evaluate_args *args, const nerv_matrix *output) {
    expression_job job;
    describe_job(&job, args, output);
    int64_t nrow = job.dense ? 1 : output->nrow, ncol = job.dense ? output->nrow * output->ncol : output->ncol;
    int64_t packs_per_row = nerv_ceil_div(ncol, LANES), packs = nrow * packs_per_row;
    size_t thread_bytes = args->expression->slot_count * sizeof(Values);
    unsigned threads = THREADS;
    while (threads * thread_bytes > SHARED_LIMIT) threads /= 2;
    launch(output->device, expression_kernel, {dim3(nerv_ceil_div(packs, threads)), threads, threads * thread_bytes},
           packs, packs_per_row, ncol, job);
}

} // namespace

extern const nerv_expression_kernels NERV_FAMILY(expression) = {evaluate};
