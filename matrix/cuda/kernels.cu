/* The GPU's kernels. This file is compiled once for each element type. */
#include "matrix/cuda/template.h"

namespace {

#include "matrix/cuda/launch.cuh"

#include "matrix/cuda/move.cuh"

#ifndef NERV_ELEMENT_int
#include "matrix/generic/formulas.h"

#include "matrix/cuda/map.cuh"
#include "matrix/cuda/rows.cuh"
#include "matrix/cuda/weights.cuh"

#include "matrix/cuda/reduce.cuh"
#include "matrix/cuda/softmax.cuh"

#include "matrix/cuda/loss.cuh"
#include "matrix/cuda/product.cuh"

#include "matrix/cuda/group.cuh"

#include "matrix/cuda/gradients.cuh"
#endif

#ifdef ELEM_IS_REAL
#include "matrix/cuda/sparse.cuh"
#endif

} // namespace

#include "matrix/generic/kernel_table.inc"
