/* All that differs between AVX-512 and AVX2. Each x86_64_*.S is assembled once for each. */
#include "symbols.h"

#ifdef AVX512
#define ISA avx512
#define V(n) %zmm##n
#define BYTES 64
#else
#define ISA avx2
#define V(n) %ymm##n
#define BYTES 32
#endif
#define LANES (BYTES / 4)
#define NAME(name) JOIN(name, ISA)

.macro ZERO r
#ifdef AVX512
    vpxord \r, \r, \r
#else
    vpxor \r, \r, \r
#endif
.endm

/* Fold the lanes of register 0 into its lowest one with `op`. Uses register 1. */
.macro FOLD op
#ifdef AVX512
    vextractf64x4 $1, %zmm0, %ymm1
    \op %ymm1, %ymm0, %ymm0
#endif
    vextractf128 $1, %ymm0, %xmm1
    \op %xmm1, %xmm0, %xmm0
    vmovhlps %xmm0, %xmm0, %xmm1
    \op %xmm1, %xmm0, %xmm0
    vmovshdup %xmm0, %xmm1
    \op %xmm1, %xmm0, %xmm0
.endm

/* Inclusive prefix sum of the lanes of `r`. */
.macro PREFIX_SUM r, scratch, zero
#ifdef AVX512
.irp keep, 15, 14, 12, 8
    valignd $\keep, \zero, \r, \scratch
    vaddps \scratch, \r, \r
.endr
#else
.irp bytes, 4, 8
    vpslldq $\bytes, \r, \scratch
    vaddps \scratch, \r, \r
.endr
    vpermilps $0xff, \r, \scratch
    vperm2f128 $0x08, \scratch, \scratch, \scratch
    vaddps \scratch, \r, \r
#endif
.endm

/* A whole vector of one value, for use as a memory operand. */
.macro CONSTANT name, directive, value
    .p2align 6
\name:
.rept LANES
    \directive \value
.endr
.endm

.macro RETURN
    vzeroupper
    ret
.endm
