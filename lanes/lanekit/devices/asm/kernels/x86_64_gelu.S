/* Both GELUs: out rdi, x rsi, n rdx. Their contracts are `struct isa` in kernels.h. */
#include "x86_64_exp.h"

CONSTANT sign, .long, 0x80000000
CONSTANT tail_least, .float, -14.0 /* here the fit is under exp_least, so the tail is 0 */
/* A minimax fit to ln cdf(u) for u <= 0, weighted so that the normal cdf is within 1.4e-7. */
CONSTANT tail0, .float, -6.931471806e-1
CONSTANT tail1, .float, 7.978946041e-1
CONSTANT tail2, .float, -3.182012474e-1
CONSTANT tail3, .float, 3.671453078e-2
CONSTANT tail4, .float, 5.385083287e-3
CONSTANT tail5, .float, 4.636004458e-4
CONSTANT tail6, .float, 1.472331943e-5
CONSTANT linear, .float, -1.595769122  /* -2 sqrt(2 / pi) */
CONSTANT cubic, .float, -7.135481627e-2 /* 0.044715 times that */
CONSTANT exp_most, .float, 89.0 /* here exp is infinite, so the quotient is 0 */

.macro FETCH offset, r, scale, series
.if \offset % 64 == 0
    prefetcht1 4096+\offset(%rsi,%rax)
.endif
.endm
.macro PUT_vmovups offset, r, scale, series
    vmovups \r, \offset(%rdi,%rax)
.endm
.macro PUT_vmovntps offset, r, scale, series
    vmovntps \r, \offset(%rdi,%rax)
.endm

.macro LOAD_NEGATIVE offset, r, scale, series /* -|x|, no lower than tail_least, in `series` */
#ifdef AVX512
    vpord \offset(%rsi,%rax), V(13), \series
#else
    vpor \offset(%rsi,%rax), V(13), \series
#endif
    vmaxps V(14), \series, \series
.endm
.macro BEGIN_TAIL offset, r, scale, series
    vmovaps V(15), \r
.endm
.macro TAIL_HORNER offset, r, scale, series
    vfmadd213ps V(15), \series, \r
.endm
.macro FINISH_GELU offset, r, scale, series
    vfmadd213ps V(15), \series, \r
    vmulps \r, \scale, \scale
    LOAD_NEGATIVE \offset, \r, \scale, \series
    vmaxps \offset(%rsi,%rax), V(0), \r /* in this order it keeps a NaN */
    vfmadd231ps \scale, \series, \r
.endm

/* x cdf(x) = max(x, 0) + u cdf(u) with u = -|x|, which never cancels. */
.macro GELU_STEP ways, store
    IN_STEP \ways, FETCH
    IN_STEP \ways, LOAD_NEGATIVE
    IN_STEP \ways, BEGIN_TAIL, tail6
.irp term, tail5, tail4, tail3, tail2, tail1, tail0
    IN_STEP \ways, TAIL_HORNER, \term
.endr
    EXP_PARTS \ways
    IN_STEP \ways, FINISH_GELU
    IN_STEP \ways, PUT_\store
.endm

.macro LOAD_CUBIC offset, r, scale, series
    vmovups \offset(%rsi,%rax), \series
    vmulps \series, \series, \r
    vfmadd213ps V(14), V(13), \r
    vmulps \series, \r, \r
    vminps V(15), \r, \r
.endm
.macro FINISH_GELUTANH offset, r, scale, series
    vfmadd213ps V(15), \series, \r
    vfmadd213ps V(15), \scale, \r
    vmovups \offset(%rsi,%rax), \series
    vdivps \r, \series, \r
.endm

/* x (1 + tanh z) / 2 = x / (1 + exp(-2z)). */
.macro GELUTANH_STEP ways, store
    IN_STEP \ways, FETCH
    IN_STEP \ways, LOAD_CUBIC, exp_most
    EXP_PARTS \ways
    IN_STEP \ways, FINISH_GELUTANH
    IN_STEP \ways, PUT_\store
.endm

.macro GELU name, step, first, second
.irp store, vmovups, vmovntps
FUNCTION \name\()_\store
    ZERO V(0)
    vmovaps \first(%rip), V(13)
    vmovaps \second(%rip), V(14)
    EACH_FOUR %rdx, \step, \store
    RETURN
.endr
.endm

GELU NAME(gelu), GELU_STEP, sign, tail_least
GELU NAME(gelutanh), GELUTANH_STEP, cubic, linear
