/* The Hopper instructions that feed the product kernels: barriers in shared memory, clusters, and the tensor copy
 * engine (TMA). Shared memory is named by its 32-bit address. */

__device__ __forceinline__ uint32_t shared_address(const void *pointer) { return __cvta_generic_to_shared(pointer); }

/* ---- Barriers ---- */

__device__ __forceinline__ void barrier_init(uint64_t *barrier, int arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(shared_address(barrier)), "r"(arrivals) : "memory");
}

__device__ __forceinline__ void barrier_arrive(uint64_t *barrier) {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(shared_address(barrier)) : "memory");
}

/* Arrives, and holds the phase open until copies have delivered that many bytes. */
__device__ __forceinline__ void barrier_expect(uint64_t *barrier, int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(barrier)), "r"(bytes)
                 : "memory");
}

/* Waits for the end of the phase with this parity. On a new barrier, parity 1 has ended. */
__device__ __forceinline__ void barrier_wait(uint64_t *barrier, int parity) {
    asm volatile("{\n.reg .pred done;\n"
                 "again:\n"
                 "mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n"
                 "@!done bra again;\n}" ::"r"(shared_address(barrier)),
                 "r"(parity)
                 : "memory");
}

/* __syncthreads for warps that come to it in different branches. */
__device__ __forceinline__ void sync_all() { asm volatile("bar.sync 0;" ::: "memory"); }

/* The same for the block's first THREADS threads. */
template <int THREADS>
__device__ __forceinline__ void sync_first() {
    asm volatile("bar.sync 1, %0;" ::"n"(THREADS) : "memory");
}

/* ---- Clusters ---- */

__device__ __forceinline__ void sync_cluster() {
    asm volatile("barrier.cluster.arrive;\n\tbarrier.cluster.wait;" ::: "memory");
}

/* Reads the place that `local` has in the shared memory of the cluster's block number `rank`. */
__device__ __forceinline__ Pack<float, 4> load_from_block(const float *local, int rank) {
    Pack<float, 4> x;
    asm volatile("{\n.reg .b32 remote;\n"
                 "mapa.shared::cluster.u32 remote, %4, %5;\n"
                 "ld.shared::cluster.v4.f32 {%0, %1, %2, %3}, [remote];\n}"
                 : "=f"(x.at[0]), "=f"(x.at[1]), "=f"(x.at[2]), "=f"(x.at[3])
                 : "r"(shared_address(local)), "r"(rank));
    return x;
}

/* ---- The copy engine ---- */

__device__ __forceinline__ void prefetch_map(const CUtensorMap *map) {
    asm volatile("prefetch.tensormap [%0];" ::"l"(map) : "memory");
}

/* Copies the map's box at (col, row); what lies outside the matrix arrives as zeros. */
__device__ __forceinline__ void copy_box(void *dst, const CUtensorMap *map, int col, int row, uint64_t *barrier) {
    asm volatile(
        "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3}], [%4];" ::"r"(
            shared_address(dst)),
        "l"(map), "r"(col), "r"(row), "r"(shared_address(barrier))
        : "memory");
}
