/* The GPU's kernels. This file is compiled once for each element type. */
#include "matrix/cuda/gpu.h"
#include "matrix/generic/element.h"

#include <cfloat>
#include <cmath>
#include <cstdlib>
#include <type_traits>

/* CUDA overloads each function for float and double. */
#define MATH(function) ::function

namespace {

#include "matrix/cuda/launch.cuh"

#include "matrix/cuda/move.cuh"

#ifndef NERV_ELEMENT_int
#include "matrix/generic/formulas.h"

#include "matrix/cuda/map.cuh"
#include "matrix/cuda/rows.cuh"
#include "matrix/cuda/update.cuh"

#include "matrix/cuda/reduce.cuh"
#include "matrix/cuda/softmax.cuh"

#if defined(NERV_HOPPER) && !defined(NERV_ELEMENT_double)
#define HOPPER_PRODUCT
#include "matrix/cuda/hopper_ptx.cuh"

#include "matrix/cuda/hopper_kernel.cuh"

#include "matrix/cuda/hopper_launch.cuh"
#endif

#include "matrix/cuda/product.cuh"
#endif

#ifdef ELEM_IS_REAL
#include "matrix/cuda/sparse.cuh"
#endif

} // namespace

#include "matrix/generic/kernel_table.inc"
