/* True float products on the tensor cores for doubles. Their peak is that of the float units, but they reach it with
 * a sixteenth of the instructions. Every term is exact, and the sum is rounded to float only at the end. */

/* sums[16 x 8] += a[16 x 8] b[8 x 8]. Lane 4 g + t holds a at rows g, g + 8 of term t and then of term t + 4, b at
 * those terms of column g, and sums at columns 2 t, 2 t + 1 of row g and then of row g + 8. */
__device__ __forceinline__ void mma_doubles(double (&sums)[4], const double (&a)[4], const double (&b)[2]) {
    asm("mma.sync.aligned.m16n8k8.row.col.f64.f64.f64.f64 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
        "{%0, %1, %2, %3};"
        : "+d"(sums[0]), "+d"(sums[1]), "+d"(sums[2]), "+d"(sums[3])
        : "d"(a[0]), "d"(a[1]), "d"(a[2]), "d"(a[3]), "d"(b[0]), "d"(b[1]));
}

/* In line i of an operand, 16-byte chunk j lies at chunk j ^ (i % 8). */
template <bool ACROSS>
__device__ __forceinline__ double staged(const uint8_t *operand, unsigned output, unsigned term) {
    unsigned line = ACROSS ? output / LINE * LINE + term : output, place = ACROSS ? output % LINE : term;
    return *reinterpret_cast<const float *>(operand + line * LINE_BYTES + (place * 4 ^ line % 8 * 16));
}

/* As multiply_ring. A warp takes 32 of the tile's rows and half of its columns. */
template <class T>
__device__ __forceinline__ void multiply_ring_widened(Ring ring, int lines) {
    constexpr int DOWN = 2, ALONG = T::N / 2 / 8;
    unsigned warp = threadIdx.x / WARP, g = threadIdx.x % WARP / 4, t = threadIdx.x % 4;
    unsigned row = warp / 2 * 32 + g, first_col = warp % 2 * (T::N / 2);
    double sums[DOWN][ALONG][4] = {};
    for (int line = 0; line < lines; line++, ring.advance()) {
        const uint8_t *left = ring.stages + ring.stage * T::STAGE_BYTES, *right = left + T::M * LINE_BYTES;
        barrier_wait(&ring.filled[ring.stage], ring.parity);
#pragma unroll
        for (int first = 0; first < LINE; first += 8) {
            double a[DOWN][4], b[2];
#pragma unroll
            for (int k = 0; k < DOWN * 4; k++)
                a[k / 4][k % 4] = staged<T::A_ACROSS>(left, row + k / 4 * 16 + k % 2 * 8, first + k % 4 / 2 * 4 + t);
#pragma unroll
            for (int j = 0; j < ALONG; j++) {
#pragma unroll
                for (int k = 0; k < 2; k++) b[k] = staged<T::B_ACROSS>(right, first_col + j * 8 + g, first + k * 4 + t);
#pragma unroll
                for (int i = 0; i < DOWN; i++) mma_doubles(sums[i][j], a[i], b);
            }
        }
        publish_shared(); /* or the copy engine may refill the stage under reads that are still queued */
        __syncwarp();
        if (threadIdx.x % WARP == 0) barrier_arrive(&ring.emptied[ring.stage]);
    }
    sync_first<T::WORKERS>();

    float *corner = reinterpret_cast<float *>(ring.stages) + row * T::PITCH + first_col + 2 * t;
#pragma unroll
    for (int i = 0; i < DOWN * 2; i++)
#pragma unroll
        for (int j = 0; j < ALONG; j++) {
            const double *pair = sums[i / 2][j] + i % 2 * 2;
            *reinterpret_cast<float2 *>(corner + i * 8 * T::PITCH + j * 8) = {float(pair[0]), float(pair[1])};
        }
}
