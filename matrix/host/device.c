/* The host device: its memory, its threads, and the kernels that suit this CPU. */
#include "matrix/host/host.h"

#include <omp.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/sysinfo.h>
#include <unistd.h>

enum { WORK_PER_THREAD = 16384 };
enum { CACHE_LINE = 64, LEAST_MAPPED = 64 << 10, HUGE_PAGE = 2 << 20, SMALL_POOL = 4 << 20, REGION = 32 << 20 };

typedef struct {
    nerv_host host;
    char *spare; /* what is left of the last region */
    size_t spare_bytes;
} host_device;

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

static void drop_spare(host_device *self, size_t bytes) {
    if (bytes == 0) return;
    munmap(self->spare, bytes);
    self->spare += bytes;
    self->spare_bytes -= bytes;
}

static bool map_region(host_device *self, size_t bytes) {
    /* Linux promises more than it has, and kills the process that then touches it. */
    struct sysinfo system;
    if (sysinfo(&system) == 0 &&
        ((size_t)self->host.base.info.pool_bytes + bytes) / system.mem_unit > system.totalram + system.totalswap)
        return false;
    bytes += HUGE_PAGE;
    char *region = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (region == MAP_FAILED) return false;
    madvise(region, bytes, MADV_HUGEPAGE);
    drop_spare(self, self->spare_bytes);
    self->spare = region;
    self->spare_bytes = bytes;
    drop_spare(self, -(uintptr_t)region % HUGE_PAGE);
    return true;
}

/* Larger blocks lie side by side in regions of huge pages, for fewer page faults and TLB misses. Faults would
 * otherwise take most of the time in which a large model opens. */
static char *map_block(host_device *self, size_t bytes) {
    if (bytes > self->spare_bytes && !map_region(self, bytes > REGION ? bytes : REGION)) return NULL;
    self->spare += bytes;
    self->spare_bytes -= bytes;
    return self->spare - bytes;
}

/* A block's first cache line holds the bytes that are mapped for it, or 0. */
static void *allocate(nerv_device *device, int64_t bytes) {
    bool maps = bytes >= (device->info.pool_bytes < SMALL_POOL ? HUGE_PAGE : LEAST_MAPPED);
    size_t size = (size_t)nerv_round_up(CACHE_LINE + bytes, maps ? getpagesize() : CACHE_LINE);
    char *block = maps ? map_block((host_device *)device, size) : aligned_alloc(CACHE_LINE, size);
    if (!block) return NULL;
    *(size_t *)block = maps ? size : 0;
    return block + CACHE_LINE;
}

static void release(nerv_device *device, void *data) {
    (void)device;
    size_t *block = (size_t *)((char *)data - CACHE_LINE);
    if (*block > 0)
        munmap(block, *block);
    else
        free(block);
}

static void close_host(nerv_device *device) {
    host_device *self = (host_device *)device;
    nerv_gemm_close(&self->host);
    drop_spare(self, self->spare_bytes);
    free(self);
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
#ifdef NERV_NATIVE
    USE_KERNELS(device, native);
#else
    USE_KERNELS(device, baseline);
#endif
#if defined(__x86_64__) && !defined(NERV_NATIVE)
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) USE_KERNELS(device, avx2);
    if (__builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq"))
        USE_KERNELS(device, avx512);
#endif
}

bool nerv_open_host(nerv_device **device, nerv_error *err) {
    host_device *self = calloc(1, sizeof *self);
    if (!self) return nerv_fail_memory(err, "out of memory while opening the CPU");
    nerv_host *host = &self->host;
    host->base.backend = &backend;
    host->base.info = (nerv_device_info){.name = "cpu"};
    nerv_set_threads(&host->base, omp_get_max_threads());
    pick_kernels(&host->base);
    nerv_gemm_open(host);
    *device = &host->base;
    return true;
}
