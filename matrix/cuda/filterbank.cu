/* Filterbanks and MFCC in one kernel. A warp takes a frame from samples to features in shared memory, with its lanes
 * sharing out the host's own butterflies; compiled without fused multiply-adds, they round as they do there. */
#include "matrix/cuda/gpu.h"
#include "matrix/generic/scalar.h"

#include <cfloat>

typedef float nerv_lanes;
typedef uint32_t nerv_lane_bits;
#include "matrix/generic/filterbank_steps.h"

namespace {

constexpr int WARP = 32, MOST_WARPS = 4, SHARED_BYTES = 48 << 10;

/* Shares out i in [0, count) among the warp, and then lets each lane see what the others wrote. */
template <class F>
__device__ __forceinline__ void in_parallel(int count, F f) {
    for (int i = threadIdx.x; i < count; i += WARP) f(i);
    __syncwarp();
}

/* Every lane gets the same bits. */
template <class F>
__device__ __forceinline__ float sum_of(int count, F f) {
    float sum = 0;
    in_parallel(count, [&](int i) { sum += f(i); });
    for (int distance = WARP / 2; distance > 0; distance /= 2) sum += __shfl_xor_sync(~0U, sum, distance);
    return sum;
}

__device__ __forceinline__ float floored_log(float x, float least) { return logf(x < least ? least : x); }

/* The last to start at or before the row; any that start there before it are empty. */
__device__ __forceinline__ nerv_utterance_span utterance_of(const nerv_filterbank_args &a, int64_t row) {
    int64_t low = 0, high = a.utterance_count;
    while (high - low > 1) {
        int64_t middle = (low + high) / 2;
        if (a.utterances[middle].first_row <= row)
            low = middle;
        else
            high = middle;
    }
    return a.utterances[low];
}

template <class Sample>
__device__ __forceinline__ void load_frame(float *frame, const nerv_filterbank_args &a, int64_t row) {
    nerv_utterance_span u = utterance_of(a, row);
    const Sample *samples = static_cast<const Sample *>(a.samples) + u.first_sample;
    int64_t number = row - u.first_row, start = a.first_start + number * a.frame_shift;
    if (start >= 0 && start + a.frame_length <= u.sample_count)
        in_parallel(a.frame_length, [&](int i) { frame[i] = samples[start + i]; });
    else
        in_parallel(a.frame_length, [&](int i) { frame[i] = samples[mirrored(start + i, u.sample_count)]; });
    if (a.dither_scale == 0) return;
    uint64_t bits = nerv_random_bits(u.key, number);
    const uint32_t key[2] = {uint32_t(bits), uint32_t(bits >> 32)};
    in_parallel(a.frame_length, [&](int i) {
        uint32_t noise;
        dither_noise(&noise, key, i);
        frame[i] += a.dither_scale * float(int(noise) - DITHER_MEAN);
    });
}

/* Removes the mean, and applies pre-emphasis and the window, with zeros up to the FFT's size. Returns the energy, if
 * that is wanted. */
__device__ __forceinline__ float shape_frame(float *signal, const float *frame, const nerv_filterbank_args &a) {
    int length = a.frame_length;
    float mean = a.remove_mean ? sum_of(length, [&](int i) { return frame[i]; }) / float(length) : 0;
    in_parallel(a.fft.size, [&](int i) {
        signal[i] = i < length ? (frame[i] - mean - a.emphasis * (frame[i > 0 ? i - 1 : 0] - mean)) * a.window[i] : 0;
    });
    if (a.energy_column < 0) return 0;
    return sum_of(length, [&](int i) {
        float x = a.raw_energy ? frame[i] - mean : signal[i];
        return x * x;
    });
}

__device__ __forceinline__ void split_radix_transform(point *z, int count, const nerv_root *roots) {
    for (int quarter = count / 4, blocks = 1; quarter > 0; quarter /= 2, blocks *= 2) {
        int shift = __ffs(quarter) - 1;
        in_parallel(count / 4, [&](int i) {
            int block = i >> shift;
            if (!is_split_already(block))
                split_in_three(z + 4 * block * quarter, i & (quarter - 1), quarter, roots, blocks);
        });
    }
    in_parallel(count / 2, [&](int block) {
        if (!is_split_already(block)) transform_pair(z + 2 * block);
    });
}

__device__ __forceinline__ void mixed_radix_transform(point *z, int count, const nerv_root *roots, point *spare) {
    for (int length = count, part; length > 1; length = part) {
        int radix = least_factor(length);
        part = length / radix;
        in_parallel(count, [&](int i) {
            int within = i % length;
            spare[i] = split_point(z + i - within, within / part, within % part, radix, part, roots, count / length);
        });
        in_parallel(count, [&](int i) { z[i] = spare[i]; });
    }
}

/* As nerv_power_spectrum. */
__device__ __forceinline__ void power_spectrum(float *power, float *signal, const nerv_fft &fft) {
    int half = fft.size / 2;
    auto *z = reinterpret_cast<point *>(signal);
    if (is_power_of_two(half))
        split_radix_transform(z, half, fft.roots);
    else
        mixed_radix_transform(z, half, fft.roots, reinterpret_cast<point *>(power));
    in_parallel(half / 2 + 1, [&](int k) { separate_powers(power, z, k, &fft); });
}

__device__ __forceinline__ void mel_energies(float *mel, float *power, const nerv_filterbank_args &a) {
    int lines = a.fft.size / 2;
    if (!a.use_power) in_parallel(lines, [&](int i) { power[i] = sqrtf(power[i]); });
    in_parallel(a.bins, [&](int bin) {
        float sum;
        weighted_sum(&sum, power, a.mel_weights + bin * lines, a.mel_span[bin][0], a.mel_span[bin][1]);
        mel[bin] = a.use_log ? floored_log(sum, FLT_EPSILON) : sum;
    });
}

/* In floats: the frame and later its spectrum, the windowed signal, and the mel energies. */
__host__ __device__ int workspace_size(const nerv_filterbank_args &a) { return 2 * a.fft.size + a.bins; }

/* A block is WARP x some frames. */
template <class Sample>
__global__ void __launch_bounds__(WARP *MOST_WARPS) filterbank_kernel(nerv_filterbank_args a) {
    extern __shared__ float workspaces[];
    int64_t row = int64_t(blockIdx.x) * blockDim.y + threadIdx.y;
    if (row >= a.frames.nrow) return;
    float *frame = workspaces + threadIdx.y * workspace_size(a), *signal = frame + a.fft.size;
    float *mel = signal + a.fft.size, *out = static_cast<float *>(a.frames.data) + row * a.frames.stride;

    load_frame<Sample>(frame, a, row);
    float energy = shape_frame(signal, frame, a);
    power_spectrum(frame, signal, a.fft);
    mel_energies(mel, frame, a);
    in_parallel(int(a.frames.ncol), [&](int column) {
        if (column == a.energy_column)
            out[column] = floored_log(energy, a.energy_floor);
        else if (a.dct)
            weighted_sum(&out[column], mel, a.dct + column * a.bins, 0, a.bins);
        else
            out[column] = mel[column - a.first_mel_column];
    });
}

#include "matrix/cuda/augmentation.cuh"

} // namespace

void nerv_cuda_filterbank(const nerv_filterbank_args *args) {
    nerv_device *device = args->frames.device;
    int64_t bytes = workspace_size(*args) * sizeof(float), warps = nerv_min(MOST_WARPS, SHARED_BYTES / bytes);
    auto launch = [&](auto *kernel, dim3 grid, dim3 block, size_t shared_bytes = 0) {
        cudaLaunchConfig_t config = {grid, block, shared_bytes, stream_of(device), nullptr, 0};
        nerv_cuda_ok(device, cudaLaunchKernelEx(&config, kernel, *args));
    };
    bool augments = args->augmentation.audio != nullptr;
    if (augments) launch(speed_kernel, dim3(args->utterance_count, SPEED_BLOCKS), dim3(SPEED_THREADS));
    auto *kernel = args->pcm ? filterbank_kernel<int16_t> : filterbank_kernel<float>;
    launch(kernel, dim3(nerv_ceil_div(args->frames.nrow, warps)), dim3(WARP, warps), warps * bytes);
    if (augments)
        launch(finishing_kernel, dim3(args->utterance_count, nerv_ceil_div(args->frames.ncol, WARP)), dim3(WARP, WARP));
}
