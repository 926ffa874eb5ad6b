/* Gathers a back end's kernels, which have these same names, into the table called NERV_KERNELS. */
#ifndef NERV_ELEMENT_int
extern const nerv_attention_kernels NERV_FAMILY(attention);
extern const nerv_ctc_kernels NERV_FAMILY(ctc);
extern const nerv_depthwise_kernels NERV_FAMILY(depthwise);
extern const nerv_expression_kernels NERV_FAMILY(expression);
extern const nerv_frames_kernels NERV_FAMILY(frames);
extern const nerv_layer_norm_kernels NERV_FAMILY(layer_norm);
extern const nerv_norm_kernels NERV_FAMILY(norm);
extern const nerv_position_kernels NERV_FAMILY(positions);
extern const nerv_recurrent_kernels NERV_FAMILY(recurrent);
#endif

const nerv_kernels NERV_KERNELS = {
    .fill = fill,
    .convert = convert,
    .transpose = transpose,
    .gather = gather,
    .scatter = scatter,
    .rearrange = rearrange,
    .one_hot = one_hot,
    .repack = repack,
#ifndef NERV_ELEMENT_int
    .map = map,
    .random = fill_random,
    .dropout = dropout,
    .row_sum = row_sum,
    .row_max = row_max,
    .column_sum = column_sum,
    .total = total,
    .softmax = softmax,
    .softmax_grad = softmax_grad,
    .spread_labels = spread_labels,
    .cross_entropy = cross_entropy,
    .tally = tally_losses,
    .guard_advance = guard_advance,
    .apply_gradient = apply_gradient,
    .product = product,
    .sum_gradients = sum_gradients,
    .attention = &NERV_FAMILY(attention),
    .ctc = &NERV_FAMILY(ctc),
    .depthwise = &NERV_FAMILY(depthwise),
    .expression = &NERV_FAMILY(expression),
    .frames = &NERV_FAMILY(frames),
    .layer_norm = &NERV_FAMILY(layer_norm),
    .norm = &NERV_FAMILY(norm),
    .positions = &NERV_FAMILY(positions),
    .recurrent = &NERV_FAMILY(recurrent),
#endif
#ifdef ELEM_IS_REAL
    .clip_gradients = clip_gradients,
    .apply_gradients = apply_gradients,
    .sparse = &sparse_kernels,
#endif
};
