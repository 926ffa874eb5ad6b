/* The persistent kernel's threads finish two neighbouring elements each, and move them as one word: a warp then writes
 * whole sectors, which the second cache takes far more quickly than parts of them. */

template <class T>
using Pair = Pack<T, PAIR>;

template <class T>
__device__ __forceinline__ Pair<T> load_pair(const T *place) {
    return load<PAIR, Rows::padded>(place, PAIR);
}

template <class T>
__device__ __forceinline__ void store_pair(T *place, Pair<T> pair) {
    store<Rows::padded>(place, pair, PAIR);
}

__device__ __forceinline__ Pair<elem> rounded_pair(real first, real second) {
#ifdef NERV_ELEMENT_bf16
    uint32_t word = bf16_pair(first, second);
    Pair<elem> pair;
    memcpy(&pair, &word, sizeof pair);
    return pair;
#else
    return {first, second};
#endif
}

/* The frame in which element j comes first. */
__device__ __forceinline__ frame frame_from(frame at, int j) {
    at.cell_weights += j, at.memory += j, at.next_memory += j;
    at.gates += j, at.inner += j, at.output += j, at.next_previous += j;
    at.errors += j, at.recurrent_errors += j, at.projection_errors += j, at.peephole_terms += j;
    return at;
}

/* Two cells at one frame. `read` starts the loads, `compute` is all that other blocks wait for, and `write` can come
 * later. */
template <bool BACKWARD, bool GRU, bool PROJECTS>
struct CellPair {
    static constexpr int GATES = GRU ? 3 : 4;
    Pair<elem> gates[GATES], inner, error;
    Pair<real> memory;
    Pair<elem> made[GATES]; /* the operand of the next product: the output, or on the way back each gate's error */

    __device__ __forceinline__ void read(const frame &at) {
#pragma unroll
        for (int gate = 0; gate < GATES; gate++) gates[gate] = load_pair(at.gates + gate * at.cells);
        if (BACKWARD) memory = load_pair(at.memory);
        if (BACKWARD && GRU) inner = load_pair(at.inner);
        if (BACKWARD && !PROJECTS) error = load_pair(at.output);
    }

    /* `carried` is the memory or, on the way back, its gradient. */
    __device__ __forceinline__ void compute(cell_form form, const frame &at, const gate_values (&sums)[PAIR],
                                            Pair<real> &carried) {
        cell_inputs x[PAIR] = {};
        cell_results y[PAIR];
#pragma unroll
        for (int k = 0; k < (GRU ? 1 : 3) && (GRU ? !BACKWARD : form.peepholes); k++) {
            Pair<real> weights = load_pair(at.cell_weights + k * at.cells);
            x[0].weights.at[k] = weights.at[0], x[1].weights.at[k] = weights.at[1];
        }
#pragma unroll
        for (int i = 0; i < PAIR; i++) {
#pragma unroll
            for (int gate = 0; gate < GATES; gate++) x[i].gates.at[gate] = widen(gates[gate].at[i]);
            x[i].memory = (BACKWARD ? memory : carried).at[i], x[i].carry = carried.at[i];
            x[i].inner = widen(inner.at[i]);
            real dy = PROJECTS ? sums[i].at[0] : sums[i].at[0] + widen(error.at[i]);
            y[i] = BACKWARD ? backward_cell(form, at.clip, x[i], dy) : forward_cell(form, at.clip, x[i], sums[i]);
            carried.at[i] = y[i].carried;
        }
#pragma unroll
        for (int gate = 0; gate < GATES; gate++) {
            gates[gate] = rounded_pair(y[0].gates.at[gate], y[1].gates.at[gate]);
            made[gate] = rounded_pair(y[0].made.at[gate], y[1].made.at[gate]);
        }
        inner = rounded_pair(y[0].inner, y[1].inner);
#pragma unroll
        for (int k = 0; k < 3 && BACKWARD && form.peepholes; k++)
            store_pair(at.peephole_terms + k * at.cells,
                       rounded_pair(y[0].peephole_terms.at[k], y[1].peephole_terms.at[k]));
    }

    __device__ __forceinline__ void write(const frame &at, Pair<real> carried) const {
#pragma unroll
        for (int gate = 0; gate < GATES; gate++) {
            store_pair((BACKWARD ? at.errors : at.gates) + gate * at.cells, gates[gate]);
            if (BACKWARD && GRU) store_pair(at.recurrent_errors + gate * at.cells, made[gate]);
        }
        if (BACKWARD) return;
        store_pair(at.next_memory, carried);
        store_pair(PROJECTS ? at.inner : at.output, made[0]);
        if (GRU) store_pair(at.inner, inner);
    }
};
