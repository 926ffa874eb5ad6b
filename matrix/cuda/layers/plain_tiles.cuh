/* The Tiles of attention.cu for any GPU, type and width of head, with ordinary arithmetic in `real`. Each product
 * brings two squares into shared memory, and a thread works out a small square of the result. */

constexpr int PER_THREAD = 16 / sizeof(real), SIDE = 16 * PER_THREAD;
using Reals = Pack<real, PER_THREAD>;
using Square = Reals[SIDE][SIDE / PER_THREAD + 1]; /* the spare pack spreads a column over the banks */

/* Reads a square of a head from that frame and column on. What lies outside the head, or from `end` on, is zero. */
__device__ __forceinline__ void read_square(Square &square, const Task &task, const nerv_matrix *m, int first, int end,
                                            int first_col) {
    constexpr int HEIGHT = BLOCK / SIDE;
    int row = threadIdx.x / SIDE, col = threadIdx.x % SIDE;
    int rows = first_col + col < task.job.width ? end - first - row : 0;
    const elem *src = task.row(m, first + row) + first_col + col;
#pragma unroll
    for (int i = 0; i < SIDE; i += HEIGHT, src += HEIGHT * m->stride)
        reinterpret_cast<real *>(square[row + i])[col] = i < rows ? widen(*src) : 0;
}

template <Pass>
struct PlainTiles {
    static constexpr bool EXISTS = true;
    static constexpr int THREADS = BLOCK, GRAIN = 1, LANES = 16, ROWS = PER_THREAD, COLS = PER_THREAD;
    static constexpr int OWN = SIDE, STEP = SIDE, COLUMNS = SIDE, SHARED_BYTES = 2 * sizeof(Square);
    using Scores = real[ROWS][COLS];
    using Sums = real[ROWS][PER_THREAD];

    const Task &task;
    Square *squares;
    int first = 0;

    __device__ __forceinline__ PlainTiles(const Task &task) : task(task) {
        extern __shared__ uint4 shared[];
        squares = reinterpret_cast<Square *>(shared);
    }

    static __device__ __forceinline__ int own(int i) { return threadIdx.x / LANES * ROWS + i; }
    static __device__ __forceinline__ int other(int j) { return threadIdx.x % LANES + j * LANES; }

    static __device__ __forceinline__ Pack<elem, GRAIN> read_grain(const elem *src) { return {*src}; }

    __device__ __forceinline__ void prefetch() {}
    __device__ __forceinline__ void step(int first_other) { first = first_other; }
    __device__ __forceinline__ Note note(int j) const { return task.notes[min(first + other(j), task.met.end - 1)]; }

    __device__ __forceinline__ void dots(Scores &scores, int which) const {
        memset(scores, 0, sizeof scores);
#pragma unroll 1
        for (int col = 0; col < task.job.width; col += SIDE) {
            __syncthreads();
            read_square(squares[0], task, task.own[which], task.owned.begin, task.owned.end, col);
            read_square(squares[1], task, task.others[which], first, task.met.end, col);
            __syncthreads();
            int packs = (min(SIDE, task.job.width - col) + PER_THREAD - 1) / PER_THREAD;
#pragma unroll 2
            for (int pack = 0; pack < packs; pack++) {
#pragma unroll
                for (int n = 0; n < ROWS * COLS; n++) {
                    Reals a = squares[0][own(n / COLS)][pack], b = squares[1][other(n % COLS)][pack];
#pragma unroll
                    for (int k = 0; k < PER_THREAD; k++) scores[n / COLS][n % COLS] += a.at[k] * b.at[k];
                }
            }
        }
    }

    __device__ __forceinline__ void add(Sums &sums, const Scores &scores, int which) const {
        __syncthreads();
#pragma unroll
        for (int n = 0; n < ROWS * COLS; n++)
            reinterpret_cast<real *>(squares[0][own(n / COLS)])[other(n % COLS)] = scores[n / COLS][n % COLS];
        read_square(squares[1], task, task.others[which], first, task.met.end, blockIdx.y * COLUMNS);
        __syncthreads();
#pragma unroll 2
        for (int pack = 0; pack < STEP / PER_THREAD; pack++) {
#pragma unroll
            for (int n = 0; n < ROWS * PER_THREAD; n++) {
                int i = n / PER_THREAD, k = n % PER_THREAD;
                Reals a = squares[0][own(i)][pack], b = squares[1][pack * PER_THREAD + k][threadIdx.x % LANES];
#pragma unroll
                for (int j = 0; j < PER_THREAD; j++) sums[i][j] += a.at[k] * b.at[j];
            }
        }
    }

    __device__ __forceinline__ void store(const nerv_matrix *m, const Sums &sums) const {
        int col = blockIdx.y * COLUMNS + threadIdx.x % LANES * PER_THREAD;
#pragma unroll
        for (int i = 0; i < ROWS; i++) {
            int frame = task.owned.begin + own(i);
            elem *row = task.row(m, frame) + col;
#pragma unroll
            for (int j = 0; j < PER_THREAD; j++)
                if (frame < task.owned.end && col + j < task.job.width) row[j] = narrow(sums[i][j]);
        }
    }
};
