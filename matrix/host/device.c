/* The host device: its memory, its threads, and the kernels that suit this CPU. */
#include "matrix/host/host.h"

#include <omp.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/sysinfo.h>

enum { CACHE_LINE = 64, HUGE_PAGE = 2 << 20, WORK_PER_THREAD = 16384 };

void nerv_parallel(const nerv_device *device, nerv_task *task, const void *job, int64_t count, int64_t cost) {
    int threads = device->info.threads;
    double worthwhile = (double)count * (double)cost / WORK_PER_THREAD;
    int64_t workers = nerv_min(count, worthwhile < threads ? (int64_t)worthwhile : threads);
    if (workers <= 1) {
        task(job, 0, count, 0);
        return;
    }
    /* The whole team always meets, because OpenMP ends the threads that a smaller team leaves out. */
#pragma omp parallel for num_threads(threads) schedule(static, 1)
    for (int worker = 0; worker < workers; worker++)
        task(job, count * worker / workers, count * (worker + 1) / workers, worker);
}

static void *allocate(nerv_device *device, int64_t bytes) {
    bool huge = bytes >= HUGE_PAGE;
    /* Linux promises more than it has, and kills the process that then touches it. */
    struct sysinfo system;
    if (huge && sysinfo(&system) == 0 &&
        (uint64_t)(device->info.pool_bytes + bytes) / system.mem_unit > system.totalram + system.totalswap)
        return NULL;
    void *data;
    if (posix_memalign(&data, huge ? HUGE_PAGE : CACHE_LINE, (size_t)bytes) != 0) return NULL;
    if (huge) madvise(data, (size_t)bytes, MADV_HUGEPAGE); /* fewer page faults and TLB misses */
    return data;
}

static void release(nerv_device *device, void *data) {
    (void)device;
    free(data);
}

static void close_host(nerv_device *device) {
    nerv_gemm_close((nerv_host *)device);
    free(device);
}

static const nerv_backend backend = {.allocate = allocate, .release = release, .close = close_host};

/* kernels.c is compiled for each instruction set and type. */
#define USE_KERNELS(device, isa)                                                                                       \
    do {                                                                                                               \
        extern const nerv_kernels nerv_##isa##_float, nerv_##isa##_double, nerv_##isa##_bf16, nerv_##isa##_int;        \
        (device)->kernels[NERV_FLOAT] = &nerv_##isa##_float;                                                           \
        (device)->kernels[NERV_DOUBLE] = &nerv_##isa##_double;                                                         \
        (device)->kernels[NERV_BF16] = &nerv_##isa##_bf16;                                                             \
        (device)->kernels[NERV_INT] = &nerv_##isa##_int;                                                               \
        snprintf((device)->info.hardware, sizeof(device)->info.hardware, #isa);                                        \
    } while (0)

static void pick_kernels(nerv_device *device) {
    USE_KERNELS(device, baseline);
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) USE_KERNELS(device, avx2);
    if (__builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq"))
        USE_KERNELS(device, avx512);
#endif
}

bool nerv_open_host(nerv_device **device, nerv_error *err) {
    nerv_host *host = calloc(1, sizeof *host);
    if (!host) return nerv_fail_memory(err, "out of memory while opening the CPU");
    host->base.backend = &backend;
    host->base.info = (nerv_device_info){.name = "cpu"};
    nerv_set_threads(&host->base, omp_get_max_threads());
    pick_kernels(&host->base);
    nerv_gemm_open(host);
    *device = &host->base;
    return true;
}
