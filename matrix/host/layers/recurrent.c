/* Recurrences on the host. A thread takes some of the utterances in one direction from start to end, so threads never
 * wait for one another, and an utterance costs nothing once it has ended. */
#include "matrix/generic/element.h"
#include "matrix/host/host.h"

#include "matrix/host/vector_math.h"

#include "matrix/generic/recurrent_cells.h"

#include "matrix/host/products/panels.h"

typedef struct {
    const nerv_recurrence *op;
    bool backward;
    int products;
    packed_weights weights[NERV_MAX_DIRECTIONS][PRODUCT_COUNT];
    int64_t groups, group_size; /* of utterances, which are dealt out in order of length */
    real *carry;
    real *rows, *sums; /* each task's operand and result, `task_size` from the last task's */
    int64_t task_size;
    int64_t row_pitch, sum_pitch; /* which keep rows in separate cache sets */
} pass_job;

NERV_INLINE void finish_loop(cell_form form, step_product product, bool backward, frame at, int count,
                             const real *sums) {
#pragma omp simd
    for (int j = 0; j < count; j++) finish_element(form, product, backward, &at, j, sums);
}

/* Picks the loop that is made for this form of cell. */
NERV_INLINE void finish_frame(const nerv_recurrence *op, step_product product, bool backward, frame at,
                              const real *sums) {
    cell_form form = form_of(op);
    step_product to_outputs = backward ? RECURRENT : PROJECTION, to_cells = backward ? PROJECTION : RECURRENT;
    if (form.gru)
        finish_loop((cell_form){.gru = true}, RECURRENT, backward, at, op->cells, sums);
    else if (!form.projects && !form.peepholes)
        finish_loop((cell_form){0}, RECURRENT, backward, at, op->cells, sums);
    else if (!form.projects)
        finish_loop((cell_form){.peepholes = true}, RECURRENT, backward, at, op->cells, sums);
    else if (product == to_outputs)
        finish_loop((cell_form){.projects = true}, to_outputs, backward, at, op->outputs, sums);
    else if (!form.peepholes)
        finish_loop((cell_form){.projects = true}, to_cells, backward, at, op->cells, sums);
    else
        finish_loop((cell_form){.peepholes = true, .projects = true}, to_cells, backward, at, op->cells, sums);
}

/* A task's utterances come longest first. */
static walk member(const pass_job *job, int64_t task, int64_t i) {
    return ranked_walk(&job->op->layout, (int)(task / job->groups), task % job->groups + i * job->groups);
}

static int64_t running_at(const pass_job *job, int64_t task, int32_t t) {
    int64_t count = 0;
    while (member(job, task, count).length > t) count++;
    return count;
}

/* Those that take anything from the step before; the recurrent product of the others is zero. */
static int64_t continuing(const pass_job *job, int64_t task, int32_t t) {
    if (job->backward) return running_at(job, task, t + 1);
    return t > 0 || job->op->state.data ? running_at(job, task, t) : 0;
}

/* Every other step takes the panels from the last, and so begins with the weights that are still in the cache. */
static void multiply_step(panel_product *p, int32_t t) {
    real *sums = p->sums;
    int64_t panels = p->weights->panels, step = t % 2 ? -1 : 1;
    for (p->panel = t % 2 ? panels - 1 : 0; p->panel >= 0 && p->panel < panels; p->panel += step) {
        p->next_panel = nerv_max(0, nerv_min(p->panel + step, panels - 1)), p->sums = sums + p->panel * PANEL;
        multiply_panel(p);
    }
}

static void take_step(const pass_job *job, int64_t task, int32_t t) {
    const nerv_recurrence *op = job->op;
    real *rows = job->rows + task * job->task_size, *sums = job->sums + task * job->task_size;
    int64_t running = running_at(job, task, t);
    for (step_product product = RECURRENT; (int)product < job->products; product++) {
        const packed_weights *weights = &job->weights[task / job->groups][product];
        int64_t nrow = product == RECURRENT ? continuing(job, task, t) : running;
        for (int64_t i = 0; i < nrow; i++)
            pack_row(rows + i * job->row_pitch, operand_at(op, product, job->backward, member(job, task, i), t),
                     weights->depth);
        panel_product p = {.weights = weights, .rows = (const char *)rows, .height = nrow, .count = nrow};
        p.pitch = job->row_pitch * (int64_t)sizeof(real), p.sums = sums, p.sum_pitch = job->sum_pitch;
        multiply_step(&p, t);
        memset(sums + nrow * job->sum_pitch, 0, (size_t)((running - nrow) * job->sum_pitch) * sizeof(real));
        for (int64_t i = 0; i < running; i++) {
            frame at = frame_at(op, form_of(op), job->backward, job->carry, member(job, task, i), t);
            if (job->backward)
                finish_frame(op, product, true, at, sums + i * job->sum_pitch);
            else
                finish_frame(op, product, false, at, sums + i * job->sum_pitch);
        }
    }
}

static void run_tasks(const void *context, int64_t begin, int64_t end, int thread) {
    (void)thread;
    const pass_job *job = context;
    for (int64_t task = begin; task < end; task++) {
        walk w;
        for (int64_t i = 0; (w = member(job, task, i)).length > 0; i++)
            job->backward ? start_backward(job->op, job->carry, w, 0, 1) : start_forward(job->op, w, 0, 1);
        int32_t steps = member(job, task, 0).length;
        for (int32_t step = 0; step < steps; step++) take_step(job, task, job->backward ? steps - 1 - step : step);
        for (int64_t i = 0; !job->backward && (w = member(job, task, i)).length > 0; i++)
            save_state(job->op, job->carry, w, 0, 1);
    }
}

/* Packs the weights, and places the job's buffers in scratch memory. */
static bool reserve(pass_job *job) {
    const nerv_recurrence *op = job->op;
    for (int direction = 0; direction < op->directions; direction++)
        for (step_product product = RECURRENT; (int)product < job->products; product++) {
            packed_weights *w = &job->weights[direction][product];
            if (!find_packed(w, weights_of(op, product, direction), job->backward, 1)) return false;
            job->row_pitch = nerv_max(job->row_pitch, nerv_round_up(w->words, 2 * LINE) + LINE);
            job->sum_pitch = nerv_max(job->sum_pitch, nerv_round_up(w->panels * PANEL, 2 * LINE) + LINE);
        }
    job->task_size = job->group_size * (job->row_pitch + job->sum_pitch);
    int64_t tasks_size = op->directions * job->groups * job->task_size;
    job->rows = nerv_scratch(op->gates.device, (tasks_size + carry_size(op)) * (int64_t)sizeof(real));
    if (!job->rows) return false;
    job->sums = job->rows + job->group_size * job->row_pitch, job->carry = job->rows + tasks_size;
    return true;
}

static void clear_padding(const nerv_recurrence *op, const nerv_matrix *m) {
    if (m->data) m->device->kernels[ELEM_TYPE]->repack(&(nerv_repack_args){&op->layout, NERV_CLEAR_PADDING, m, NULL});
}

static void run_pass(const nerv_recurrence *op, bool backward) {
    enum { MOST_IN_A_GROUP = 64 }; /* whose rows and sums still fit the cache */
    nerv_device *device = op->gates.device;
    int64_t utterances = 1, threads = device->info.threads, weight_count = op->weights[0].nrow * op->weights[0].ncol;
    while (ranked_walk(&op->layout, 0, utterances).length > 0) utterances++;
    int64_t side_by_side = threads % op->directions == 0 ? threads / op->directions : threads;

    pass_job job = {.op = op, .backward = backward, .products = form_of(op).projects ? 2 : 1};
    job.groups = nerv_min(utterances, nerv_round_up(nerv_ceil_div(utterances, MOST_IN_A_GROUP), side_by_side));
    job.group_size = nerv_ceil_div(utterances, job.groups);
    if (!reserve(&job)) return;
    nerv_parallel(device, run_tasks, &job, op->directions * job.groups,
                  weight_count * nerv_min(*op->layout.frames, INT16_MAX) / job.groups);

    const nerv_matrix *written[2][4] = {
        {&op->output, &op->previous, &op->inner},
        {&op->errors, &op->recurrent_errors, &op->projection_errors, &op->peephole_terms},
    };
    for (int i = 0; i < 4 && written[backward][i]; i++) clear_padding(op, written[backward][i]);
}

static void forward(const nerv_recurrence *op) { run_pass(op, false); }
static void backward(const nerv_recurrence *op) { run_pass(op, true); }

const nerv_recurrent_kernels NERV_FAMILY(recurrent) = {forward, backward};
