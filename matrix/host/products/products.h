/* The parts of a product that are compiled apart from kernels.c, once for each type. The includer has element.h. */
#ifndef NERV_PRODUCTS_H
#define NERV_PRODUCTS_H

/* Takes `sums`, which are those of the block from (row, col) with its bias, through the activation into the output. */
#define store_activated NERV_FAMILY(store_activated)
void store_activated(const nerv_product_args *args, const nerv_matrix *sums, int64_t row, int64_t col);

/* Multiplies by a packed copy of b. Returns false, having done nothing, unless the product is a layer's with steady
 * weights. */
#define try_steady_product NERV_FAMILY(try_steady_product)
bool try_steady_product(const nerv_product_args *args);

/* The same for rows [begin, end) of a steady convolution, if it is one that fewer multiplications repay. */
#define try_winograd_product NERV_FAMILY(try_winograd_product)
bool try_winograd_product(const nerv_product_args *args, int64_t begin, int64_t end);

#endif
