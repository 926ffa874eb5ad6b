/* The kernels before and after the filterbank. In both, blockIdx.x is the utterance. */

constexpr int SPEED_THREADS = 256, SPEED_BLOCKS = 64; /* for each utterance */

/* It sums in the host's order. */
template <class Sample>
__device__ __forceinline__ float sample_at_speed(const Sample *in, int64_t count, const nerv_speed_filter &f, int n) {
    if (!f.weights) return in[n];
    int period = n / f.given, phase = n - period * f.given, group = phase - phase % NERV_SPEED_GROUP;
    int64_t first = int64_t(period) * f.taken + nerv_input_at(&f, group) - f.reach;
    const float *weights = f.weights + group * f.span + (phase - group);
    float sum = 0;
#pragma unroll 4
    for (int i = int(nerv_max(0, -first)), end = int(nerv_min(f.span, count - first)); i < end; i++)
        sum += float(in[first + i]) * weights[i * NERV_SPEED_GROUP];
    return sum;
}

__global__ void __launch_bounds__(SPEED_THREADS) speed_kernel(nerv_filterbank_args a) {
    nerv_decoded decoded = a.augmentation.decoded[blockIdx.x];
    nerv_utterance_span u = a.utterances[blockIdx.x];
    nerv_speed_filter filter = a.augmentation.filters[decoded.filter];
    const float *in = a.augmentation.audio + decoded.first_word;
    float *out = static_cast<float *>(const_cast<void *>(a.samples)) + u.first_sample;
    for (int64_t n = blockIdx.y * SPEED_THREADS + threadIdx.x; n < u.sample_count; n += SPEED_BLOCKS * SPEED_THREADS)
        out[n] = decoded.pcm ? sample_at_speed(reinterpret_cast<const int16_t *>(in), decoded.count, filter, int(n))
                             : sample_at_speed(in, decoded.count, filter, int(n));
}

/* A block is WARP columns x WARP rows, and each value stays with one thread throughout. */
__global__ void __launch_bounds__(WARP *WARP) finishing_kernel(nerv_filterbank_args a) {
    const nerv_augmentation &options = a.augmentation;
    int64_t number = blockIdx.x, first = a.utterances[number].first_row, column = blockIdx.y * WARP + threadIdx.x;
    int64_t frames = (number + 1 < a.utterance_count ? a.utterances[number + 1].first_row : a.frames.nrow) - first;
    float *values = static_cast<float *>(a.frames.data) + first * a.frames.stride + column;
    auto each_value = [&](int64_t begin, int64_t end, auto f) {
        for (int64_t row = begin + ((threadIdx.y - begin) & (WARP - 1)); row < end && column < a.frames.ncol;
             row += WARP)
            f(values[row * a.frames.stride]);
    };
    if (options.normalizes) {
        __shared__ double2 shares[WARP][WARP];
        double2 own = {0, 0}, all = {0, 0};
        each_value(0, frames, [&](float x) { own.x += x, own.y += double(x) * x; });
        shares[threadIdx.y][threadIdx.x] = own;
        __syncthreads();
        for (auto &share : shares) all.x += share[threadIdx.x].x, all.y += share[threadIdx.x].y;
        nerv_column_norm norm = nerv_norm_of(all.x, all.y, double(frames), options.norm_vars);
        each_value(0, frames, [&](float &x) { x = (x - norm.mean) * norm.scale; });
    }
    auto hide = [&](float &x) { x = options.means[column]; };
    for (int64_t n = 0; n < options.masking.freq_masks + options.masking.time_masks; n++) {
        nerv_mask mask = nerv_draw_mask(&options.masking, options.decoded[number].mask_key, n, frames, a.frames.ncol);
        if (n >= options.masking.freq_masks)
            each_value(mask.first, mask.first + mask.count, hide);
        else if (column >= mask.first && column < mask.first + mask.count)
            each_value(0, frames, hide);
    }
}
