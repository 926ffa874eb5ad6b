/* Recurrences on the GPU. The general path here takes any size and type, with a few launches for each frame of the
 * longest utterance. Where the weights fit on the chip, the kernel of persistent.cuh takes all frames in one. */
#include "matrix/cuda/template.h"

namespace {

#include "matrix/cuda/launch.cuh"

#include "matrix/generic/recurrent_cells.h"

/* ---- Before and after ---- */

/* Sets all bits of a row, or none; by a whole block. */
__device__ void fill_row(const nerv_matrix &m, int64_t row, bool ones) {
    Pack<elem> pack;
    memset(&pack, ones ? 0xff : 0, sizeof pack);
    for (int col = threadIdx.x * PACK; m.data && col < m.ncol; col += blockDim.x * PACK)
        store(row_of(&m, row) + col, pack, m.ncol - col);
}

/* A block for each row clears it if it is padding, and starts the walks that start there. For the persistent kernel,
 * which has `parts`, it also marks what blocks will pass to one another as not yet written. */
__global__ void prepare_rows(const __grid_constant__ nerv_recurrence op, real *carry, bool backward,
                             nerv_matrix parts) {
    await_inputs();
    int row = blockIdx.x;
    if (row < parts.nrow) fill_row(parts, row, true);
    if (row >= op.layout.rows) return;
    int slot = op.layout.owner[row];
    const nerv_matrix &passed = backward ? op.projection_errors : op.previous;
    if (slot < 0 || parts.data) fill_row(passed, row, slot >= 0);
    if (slot < 0) {
        fill_row(backward ? op.errors : op.output, row, false);
        fill_row(backward ? op.recurrent_errors : op.inner, row, false);
        fill_row(op.peephole_terms, row, false);
        return;
    }
    __syncthreads();
    for (int direction = 0; direction < op.directions; direction++) {
        int aligned = nerv_aligned_outputs(op.outputs), spare = op.outputs + threadIdx.x;
        if (passed.data && spare < aligned) row_of(&passed, row)[direction * aligned + spare] = 0;
        walk w = walk_of(&op.layout, direction, slot);
        if (w.start == row && backward) start_backward(&op, carry, w, threadIdx.x, blockDim.x);
        if (w.start == row && !backward) start_forward(&op, w, threadIdx.x, blockDim.x);
    }
}

void prepare(const nerv_recurrence *op, real *carry, bool backward, const nerv_matrix *parts) {
    dim3 grid(nerv_max(op->layout.rows, optional(parts).nrow));
    launch(op->gates.device, prepare_rows, {grid, BLOCK / 2}, *op, carry, backward, optional(parts));
}

__global__ void save_states(const __grid_constant__ nerv_recurrence op, real *carry) {
    await_inputs();
    walk w = walk_of(&op.layout, 0, blockIdx.x);
    if (w.length > 0) save_state(&op, carry, w, threadIdx.x, blockDim.x);
}

void conclude(const nerv_recurrence *op, real *carry) {
    unsigned states = nerv_min(op->state.nrow, op->layout.slots);
    if (states > 0) launch(op->gates.device, save_states, {states, BLOCK}, *op, carry);
}

/* ---- The general path ---- */

/* One product of one step. Its operand and its sums have a row for each direction and each rank in the order of
 * length; the grid's x is that rank, and its y the direction. */
struct Step {
    int32_t t;
    step_product product;
    bool backward;
    nerv_matrix operand, sums;
    real *carry;
};

__global__ void gather_operand(const __grid_constant__ nerv_recurrence op, Step step) {
    await_inputs();
    walk w = ranked_walk(&op.layout, blockIdx.y, blockIdx.x);
    const elem *src = operand_at(&op, step.product, step.backward, w, step.t);
    elem *dst = row_of(&step.operand, int64_t(blockIdx.y) * op.layout.slots + blockIdx.x);
    for (int col = threadIdx.x * PACK; col < step.operand.ncol; col += BLOCK * PACK) {
        int count = step.operand.ncol - col;
        store(dst + col, src ? load(src + col, count) : Pack<elem>{}, count);
    }
}

__global__ void finish_step(const __grid_constant__ nerv_recurrence op, Step step) {
    await_inputs();
    walk w = ranked_walk(&op.layout, blockIdx.y, blockIdx.x);
    if (step.t >= w.length) return;
    frame at = frame_at(&op, form_of(&op), step.backward, step.carry, w, step.t);
    const real *sums = real_row_of(&step.sums, int64_t(blockIdx.y) * op.layout.slots + blockIdx.x);
    int count = feeds_cells(form_of(&op), step.product, step.backward) ? op.cells : op.outputs;
    for (int j = blockIdx.z * BLOCK + threadIdx.x; j < count; j += gridDim.z * BLOCK)
        finish_element(form_of(&op), step.product, step.backward, &at, j, sums);
}

void take_step(const nerv_recurrence *op, Step step) {
    constexpr int MAX_BLOCKS_IN_A_ROW = 64;
    nerv_device *device = op->gates.device;
    const nerv_layout &layout = op->layout;
    unsigned running = std::min(layout.slots, layout.capacity / (step.t + 1)); /* no more can be so long */
    if (running == 0) return;
    step.operand.ncol = depth_of(op, step.product, step.backward);
    step.sums.ncol = width_of(op, step.product, step.backward);
    launch(device, gather_operand, {dim3(running, op->directions), BLOCK}, *op, step);
    for (int64_t direction = 0; direction < op->directions; direction++) {
        nerv_matrix operand = nerv_rows(&step.operand, direction * layout.slots, running);
        nerv_matrix sums = nerv_rows(&step.sums, direction * layout.slots, running);
        nerv_product_args product = {};
        product.c = &sums, product.a = &operand, product.b = weights_of(op, step.product, direction);
        product.alpha = 1, product.transpose_b = step.backward, product.tf32 = op->tf32;
        nerv_cuda_gemm(&product);
    }
    unsigned blocks = nerv_min(MAX_BLOCKS_IN_A_ROW, nerv_ceil_div(op->cells, BLOCK));
    launch(device, finish_step, {dim3(running, op->directions, blocks), BLOCK}, *op, step);
}

void run_stepwise(const nerv_recurrence *op, bool backward) {
    constexpr int ALIGNED_COLUMNS = 128; /* which also aligns what follows in the scratch memory */
    nerv_device *device = op->gates.device;
    int64_t rows = int64_t(op->directions) * op->layout.slots;
    int64_t pitch = nerv_round_up(nerv_max(op->weights[0].nrow, op->weights[0].ncol), ALIGNED_COLUMNS);
    auto *scratch = static_cast<real *>(nerv_scratch(device, (2 * rows * pitch + carry_size(op)) * sizeof(real)));
    if (!scratch) return;
    Step step = {0,
                 RECURRENT,
                 backward,
                 nerv_wrap(device, ELEM_TYPE, scratch, rows, pitch),
                 nerv_wrap(device, REAL_TYPE, scratch + rows * pitch, rows, pitch),
                 scratch + 2 * rows * pitch};
    prepare(op, step.carry, backward, nullptr);
    for (int32_t i = 0; i < op->layout.longest && !device->failed; i++) {
        step.t = backward ? op->layout.longest - 1 - i : i;
        step.product = RECURRENT, take_step(op, step);
        if (form_of(op).projects) step.product = PROJECTION, take_step(op, step);
    }
    conclude(op, step.carry);
}

#ifndef NERV_ELEMENT_double
#include "matrix/cuda/layers/teams.cuh"

#include "matrix/cuda/layers/persistent.cuh"
#endif

template <bool BACKWARD>
void run_pass(const nerv_recurrence *op) {
#ifndef NERV_ELEMENT_double
    if (run_persistently<BACKWARD>(op)) return;
#endif
    run_stepwise(op, BACKWARD);
}

} // namespace

extern const nerv_recurrent_kernels NERV_FAMILY(recurrent) = {run_pass<false>, run_pass<true>};
