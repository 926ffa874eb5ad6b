/* Run-time choice of instruction set for a static function, with all that is inlined into it. */
#ifndef NERV_SIMD_H
#define NERV_SIMD_H

#if defined(__x86_64__) && !defined(__clang__) && __GNUC__ >= 12
#define NERV_SIMD_TARGETS __attribute__((target_clones("arch=x86-64-v3", "default")))
#else
#define NERV_SIMD_TARGETS
#endif

#endif
