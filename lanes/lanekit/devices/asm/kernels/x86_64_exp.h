/* exp, for the loops that need it. Its chain is too long for the scheduler to overlap by itself, so
 * four vectors go in step. Each has three registers: r, scale and series. Register 15 holds a
 * constant, and 0, 13 and 14 are the caller's. */
#include "x86_64_isa.h"

CONSTANT one, .float, 1.0
CONSTANT log2e, .float, 1.442695041
CONSTANT ln2, .float, 0.6931471806 /* its rounding costs a twentieth of what that of x does */
CONSTANT rounder, .float, 12583039.0 /* 1.5 * 2^23 + 127: adding it puts n + 127 in the low bits */
CONSTANT exp_least, .float, -88.0    /* here 2^n has the exponent 0, so exp is 0 */
/* A minimax fit to exp that begins 1 + r. */
CONSTANT series2, .float, 4.999923110e-1
CONSTANT series3, .float, 1.666711569e-1
CONSTANT series4, .float, 4.189027101e-2
CONSTANT series5, .float, 8.312507533e-3

.macro IN_STEP ways, action, constant
.ifnb \constant
    vmovaps \constant(%rip), V(15)
.endif
    \action 0, V(1), V(2), V(3)
.if \ways == 4
    \action BYTES, V(4), V(5), V(6)
    \action 2*BYTES, V(7), V(8), V(9)
    \action 3*BYTES, V(10), V(11), V(12)
.endif
.endm

/* As EACH, four vectors at a time for as long as that many are left. */
.macro EACH_FOUR count, body, argument
    lea -4*BYTES(,\count,4), \count
    xor %eax, %eax
    jmp 2f
    .p2align 4
1:  \body 4, \argument
    add $4*BYTES, %rax
2:  cmp \count, %rax
    jle 1b
    add $4*BYTES, \count
    jmp 4f
3:  \body 1, \argument
    add $BYTES, %rax
4:  cmp \count, %rax
    jl 3b
.endm

.macro AT_LEAST offset, r, scale, series
    vmaxps \r, V(15), \r /* in this order it keeps a NaN */
.endm
.macro BEGIN_SCALE offset, r, scale, series
    vmovaps V(15), \scale
.endm
.macro SPLIT_OFF_N offset, r, scale, series
    vfmadd213ps V(15), \r, \scale
    vsubps V(15), \scale, \series
    vpslld $23, \scale, \scale
.endm
.macro REDUCE offset, r, scale, series
    vfnmadd231ps V(15), \series, \r
.endm
.macro BEGIN_SERIES offset, r, scale, series
    vmovaps V(15), \series
.endm
.macro HORNER offset, r, scale, series
    vfmadd213ps V(15), \r, \series
.endm

/* From x = n ln 2 + r in `r`, leave 2^n in `scale`, r in `r`, and (exp(r) - 1) / r in `series`.
 * |r| < 0.35, where the series is within 1.1e-7 of exp. Register 15 ends as 1. */
.macro EXP_PARTS ways
    IN_STEP \ways, AT_LEAST, exp_least
    IN_STEP \ways, BEGIN_SCALE, log2e
    IN_STEP \ways, SPLIT_OFF_N, rounder
    IN_STEP \ways, REDUCE, ln2
    IN_STEP \ways, BEGIN_SERIES, series5
.irp term, series4, series3, series2, one
    IN_STEP \ways, HORNER, \term
.endr
.endm
