/* The host's kernels. This file is compiled once for each element type and instruction set; the loops are plain C,
 * written for the compiler to vectorise. */
#include "matrix/generic/element.h"
#include "matrix/host/host.h"

#include "matrix/host/spans.inc"

#include "matrix/host/move.inc"

#ifndef NERV_ELEMENT_int
#include "matrix/host/lanes.h"
#include "matrix/host/products/products.h"
#include "matrix/host/vector_math.h"

#include "matrix/generic/formulas.h"

#include "matrix/host/map.inc"
#include "matrix/host/reduce.inc"
#include "matrix/host/softmax.inc"
#include "matrix/host/update.inc"

#include "matrix/host/product.inc"

#include "matrix/host/gradients.inc"
#endif

#ifdef ELEM_IS_REAL
#include "matrix/host/sparse.inc"
#endif

#include "matrix/generic/kernel_table.inc"
