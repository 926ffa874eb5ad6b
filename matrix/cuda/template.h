/* What a file of kernels needs before it includes them, for the element type that it is compiled for. */
#pragma once

#include "matrix/cuda/gpu.h"
#include "matrix/generic/element.h"

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <type_traits>

/* CUDA overloads each function for float and double. */
#define MATH(function) ::function
