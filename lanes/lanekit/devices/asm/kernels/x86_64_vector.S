/* Loops over whole vectors. Their contracts are `struct isa` in kernels.h. */
#include "x86_64_isa.h"

#define AT(name) name(%rip)

CONSTANT one, .float, 1.0
CONSTANT two, .float, 2.0
CONSTANT quarter, .float, 0.25
CONSTANT log2e, .float, 1.442695041
CONSTANT ln2_high, .float, 0.693359375
CONSTANT ln2_low, .float, -2.12194440e-4
CONSTANT rounder, .float, 12583039.0 /* 1.5 * 2^23 + 127: adding it puts n + 127 in the low bits */
CONSTANT exp_least, .float, -88.0    /* here 2^n has the exponent 0, so exp is 0 */
CONSTANT tanh_most, .float, 20.0
/* Taylor's series for exp, with its r^7 folded into r^3 and r^5 by Chebyshev economisation. */
CONSTANT series2, .float, 0.5
CONSTANT series3, .float, 1.666650565e-1
CONSTANT series4, .float, 4.166666667e-2
CONSTANT series5, .float, 8.369081e-3
CONSTANT series6, .float, 1.388888889e-3
CONSTANT last_lane, .long, (LANES-1)

/* Run `body` for each vector of `count` floats, with the byte offset in rax. */
.macro EACH count, body, argument
    shl $2, \count
    xor %eax, %eax
    .p2align 4
1:  \body \argument
    add $BYTES, %rax
    cmp \count, %rax
    jb 1b
.endm

/* ---- Reductions: (x rdi, n rsi, shift xmm0), on four accumulators. ---- */

.macro ADD_TERM offset, total
    vaddps \offset(%rdi), \total, \total
.endm
.macro ADD_SQUARE offset, total
    vsubps \offset(%rdi), V(4), V(5)
    vfmadd231ps V(5), V(5), \total
.endm
.macro TAKE_LARGER offset, total
    vmaxps \offset(%rdi), \total, \total
.endm

.macro REDUCTION name, term, combine, from_shift
FUNCTION \name
    vbroadcastss %xmm0, V(4)
.irp total, V(0), V(1), V(2), V(3)
.if \from_shift
    vmovaps V(4), \total
.else
    ZERO \total
.endif
.endr
    sub $4*LANES, %rsi
    jl 2f
    .p2align 4
1:  \term 0, V(0)
    \term BYTES, V(1)
    \term 2*BYTES, V(2)
    \term 3*BYTES, V(3)
    add $4*BYTES, %rdi
    sub $4*LANES, %rsi
    jge 1b
2:  add $4*LANES, %rsi
    jz 4f
3:  \term 0, V(0)
    add $BYTES, %rdi
    sub $LANES, %rsi
    jnz 3b
4:  \combine V(1), V(0), V(0)
    \combine V(3), V(2), V(2)
    \combine V(2), V(0), V(0)
    FOLD \combine
    RETURN
.endm

REDUCTION NAME(sum), ADD_TERM, vaddps, 0
REDUCTION NAME(squares), ADD_SQUARE, vaddps, 0
REDUCTION NAME(largest), TAKE_LARGER, vmaxps, 1

.macro FOUR_STEP unused
    vaddps (%rdi,%rax), V(0), V(0)
    vaddps (%rdx,%rax), V(1), V(1)
    vaddps (%rcx,%rax), V(2), V(2)
    vaddps (%r8,%rax), V(3), V(3)
.endm

/* One core keeps more misses in flight over several streams than over one. */
FUNCTION NAME(sum_of_four)
    vzeroall
    lea (%rdi,%rsi,4), %rdx
    lea (%rdx,%rsi,4), %rcx
    lea (%rcx,%rsi,4), %r8
    EACH %rsi, FOUR_STEP
    vaddps V(1), V(0), V(0)
    vaddps V(3), V(2), V(2)
    vaddps V(2), V(0), V(0)
    FOLD vaddps
    RETURN

/* ---- exp and tanh. Their chains are too long for the scheduler to overlap by itself, so four
 * vectors go in step. Each has three registers: r, scale and series. Register 15 holds a constant,
 * and 0, 13 and 14 the total, the shift and the factor. ---- */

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
    vmaxps V(15), \r, \r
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
 * |r| < 0.35, where the series is within 4e-8. Register 15 ends as 1. */
.macro EXP_PARTS ways
    IN_STEP \ways, AT_LEAST, exp_least
    IN_STEP \ways, BEGIN_SCALE, log2e
    IN_STEP \ways, SPLIT_OFF_N, rounder
    IN_STEP \ways, REDUCE, ln2_high
    IN_STEP \ways, REDUCE, ln2_low
    IN_STEP \ways, BEGIN_SERIES, series6
.irp term, series5, series4, series3, series2, one
    IN_STEP \ways, HORNER, \term
.endr
.endm

.macro LOAD_SHIFTED offset, r, scale, series
    prefetcht1 \offset(%rcx,%rax)
    vmovups \offset(%rsi,%rax), \r
    vsubps V(13), \r, \r
.endm
.macro PASS_ON offset, r, scale, series
    vmulps \offset(%rdi,%rax), V(14), \scale
    vmovntps \scale, \offset(%r8,%rax)
.endm
.macro STORE_EXP offset, r, scale, series
    vfmadd213ps V(15), \series, \r
    vmulps \scale, \r, \r
    vmovups \r, \offset(%rdi,%rax)
    vaddps \r, V(0), V(0)
.endm

.macro EXP_STEP ways, passing
    IN_STEP \ways, LOAD_SHIFTED
.if \passing
    IN_STEP \ways, PASS_ON
.endif
    EXP_PARTS \ways
    IN_STEP \ways, STORE_EXP
.endm

/* out rdi, x rsi, n rdx, ahead rcx, shift xmm0; if passing, earlier r8 and factor xmm1 */
.macro EXP_SUM name, passing
FUNCTION \name
    vbroadcastss %xmm0, V(13)
    vbroadcastss %xmm1, V(14)
    ZERO V(0)
    EACH_FOUR %rdx, EXP_STEP, \passing
    FOLD vaddps
    RETURN
.endm

EXP_SUM NAME(exp_sum), 0
EXP_SUM NAME(exp_sum_passing), 1

.macro LOAD_SUM offset, r, scale, series
    vmovups \offset(%rsi,%rax), \r
    vaddps \offset(%rdx,%rax), \r, \r
.endm
.macro LOAD_SQUARE_SUM offset, r, scale, series
    vmovups \offset(%rsi,%rax), \r
    vfmadd213ps \offset(%rdx,%rax), \r, \r
.endm
.macro DOUBLE offset, r, scale, series
    vaddps \r, \r, \r
    vminps V(15), \r, \r
.endm
.macro EXP_LESS_ONE offset, r, scale, series
    vmulps \series, \r, \r
    vsubps V(15), \scale, \series
    vfmadd213ps \series, \scale, \r
.endm
.macro STORE_TANH offset, r, scale, series
    vaddps V(15), \r, \scale
    vdivps \scale, \r, \r
    vmovups \r, \offset(%rdi,%rax)
.endm

/* tanh z = e / (e + 2) with e = exp(2z) - 1, which keeps its digits near zero. */
.macro TANH_STEP ways, load
    IN_STEP \ways, \load
    IN_STEP \ways, DOUBLE, tanh_most
    EXP_PARTS \ways
    IN_STEP \ways, EXP_LESS_ONE
    IN_STEP \ways, STORE_TANH, two
.endm

FUNCTION NAME(tanh_of_sum) /* out rdi, a rsi, b rdx, n rcx */
    EACH_FOUR %rcx, TANH_STEP, LOAD_SUM
    RETURN

FUNCTION NAME(tanh_of_square_sum)
    EACH_FOUR %rcx, TANH_STEP, LOAD_SQUARE_SUM
    RETURN

/* ---- Loops that write results. Each comes with plain and with streaming stores. ---- */

.macro SCALE_STEP store /* out rdi, x rsi, n rdx, factor xmm0 */
    vmulps (%rsi,%rax), V(0), V(2)
    \store V(2), (%rdi,%rax)
.endm

.macro SCAN_STEP store /* out rdi, x rsi, n rdx, ahead rcx, carry xmm0 */
    prefetcht1 (%rcx,%rax)
    vmovups (%rsi,%rax), V(2)
    PREFIX_SUM V(2), V(3), V(4)
    vpermps V(2), V(5), V(3) /* off the carry's chain, which is then one add a vector */
    vaddps V(0), V(2), V(2)
    vaddps V(3), V(0), V(0)
    \store V(2), (%rdi,%rax)
.endm

.macro COPY_STEP store /* out rdi, x rsi, n rdx */
    vmovups (%rsi,%rax), V(2)
    \store V(2), (%rdi,%rax)
.endm

.macro WRITER name, step
.irp store, vmovups, vmovntps
FUNCTION \name\()_\store
    vbroadcastss %xmm0, V(0)
    ZERO V(4)
    vmovaps AT(last_lane), V(5)
    EACH %rdx, \step, \store
    RETURN
.endr
.endm

WRITER NAME(scale), SCALE_STEP
WRITER NAME(scan), SCAN_STEP
WRITER NAME(copy), COPY_STEP

.macro NORM_STEP store
    prefetcht1 2048(%rcx,%rax)
    vmovups (%rcx,%rax), V(3)
    vsubps V(6), V(3), V(3)
    vaddps V(3), V(0), V(0)
    vfmadd231ps V(3), V(3), V(7)
    vmovups (%rsi,%rax), V(2)
    vsubps V(4), V(2), V(2)
    vmulps V(5), V(2), V(2)
    vmulps (%r8,%rax), V(2), V(2)
    test %r9, %r9
    jz 2f
    vaddps (%r9,%rax), V(2), V(2)
2:  \store V(2), (%rdi,%rax)
.endm

/* out rdi, x rsi, n rdx, next rcx, gamma r8, beta r9, shift xmm0, factor xmm1, next's shift xmm2 */
.macro NORMALISE name, store
FUNCTION \name\()_\store
    vbroadcastss %xmm0, V(4)
    vbroadcastss %xmm1, V(5)
    vbroadcastss %xmm2, V(6)
    ZERO V(0)
    ZERO V(7)
    EACH %rdx, NORM_STEP, \store
    FOLD vaddps
    vmovaps %xmm0, %xmm2
    vmovaps V(7), V(0)
    FOLD vaddps
    vunpcklps %xmm0, %xmm2, %xmm0
    RETURN
.endm

.macro NEIGHBOURS offset, to
    prefetcht1 \offset(%rcx,%rax)
    vmovups \offset(%r8,%rax), \to
    vmovups \offset-4(%rsi,%rax), V(3)
    vaddps \offset(%r9,%rax), \to, \to
    vaddps \offset+4(%rsi,%rax), V(3), V(3)
    vaddps V(3), \to, \to
    vmulps AT(quarter), \to, \to
.endm

/* Each store waits one step. A load of the left neighbours just after it would share its low 12
 * address bits, be taken for a conflict, and stall. */
.macro STENCIL_STEP store
    NEIGHBOURS BYTES, V(1)
    \store V(0), (%rdi,%rax)
    vmovaps V(1), V(0)
.endm

/* out rdi, middle rsi, n rdx, ahead rcx, above r8, below r9 */
.macro STENCIL name, store
FUNCTION \name\()_\store
    xor %eax, %eax
    NEIGHBOURS 0, V(0)
    sub $LANES, %rdx
    jz 2f
    EACH %rdx, STENCIL_STEP, \store
2:  \store V(0), (%rdi,%rax)
    RETURN
.endm

.irp store, vmovups, vmovntps
    NORMALISE NAME(normalise), \store
    STENCIL NAME(stencil), \store
.endr
