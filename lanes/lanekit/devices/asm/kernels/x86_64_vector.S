/* Loops over whole vectors. Their contracts are `struct isa` in kernels.h. */
#include "x86_64_exp.h"

#define AT(name) name(%rip)
#define AHEAD 2560 /* bytes from a load to its prefetch */

CONSTANT two, .float, 2.0
CONSTANT quarter, .float, 0.25
CONSTANT tanh_most, .float, 20.0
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

/* Fold register 0 with `op` and `second` with `second_op`, as a structure of two floats. */
.macro FOLD_PAIR op, second_op, second
    FOLD \op
    vmovaps %xmm0, %xmm2
    vmovaps \second, V(0)
    FOLD \second_op
    vunpcklps %xmm0, %xmm2, %xmm0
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

/* ---- exp and tanh. Registers 0, 13 and 14 hold the total, the shift and the next peak. ---- */

.macro FETCH_AHEAD offset, r, scale, series
.if \offset % 64 == 0
    prefetcht1 \offset(%rcx,%rax)
.endif
.endm
.macro LOAD_SHIFTED offset, r, scale, series
    vmovups \offset(%rsi,%rax), \r
    vsubps V(13), \r, \r
.endm
.macro PASS_ON offset, r, scale, series
.if \offset % 64 == 0
    prefetcht1 AHEAD+\offset(%rcx,%rax)
.endif
    vmaxps \offset(%rcx,%rax), V(14), V(14)
    vmulps \offset(%rdi,%rax), V(15), \scale
    vmovntps \scale, \offset(%r8,%rax)
.endm
.macro STORE_EXP offset, r, scale, series
    vmulps \scale, \r, \r
    vfmadd213ps \scale, \series, \r
    vmovups \r, \offset(%rdi,%rax)
    vaddps \r, V(0), V(0)
.endm

.macro EXP_STEP ways, passing
    IN_STEP \ways, LOAD_SHIFTED
.if \passing
    vbroadcastss -4(%rsp), V(15)
    IN_STEP \ways, PASS_ON
.else
    IN_STEP \ways, FETCH_AHEAD
.endif
    EXP_PARTS \ways
    IN_STEP \ways, STORE_EXP
.endm

FUNCTION NAME(exp_sum) /* out rdi, x rsi, n rdx, ahead rcx, shift xmm0 */
    vbroadcastss %xmm0, V(13)
    ZERO V(0)
    EACH_FOUR %rdx, EXP_STEP, 0
    FOLD vaddps
    RETURN

FUNCTION NAME(exp_sum_passing) /* the same with next in rcx; earlier r8, factor xmm1 */
    vbroadcastss %xmm0, V(13)
    vmovss %xmm1, -4(%rsp)
    vmovups (%rcx), V(14)
    ZERO V(0)
    EACH_FOUR %rdx, EXP_STEP, 1
    FOLD_PAIR vaddps, vmaxps, V(14)
    RETURN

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
    vminps \r, V(15), \r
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

.macro COPY_STEP store /* out rdi, x rsi, n rdx */
    vmovups (%rsi,%rax), V(2)
    \store V(2), (%rdi,%rax)
.endm

.macro WRITER name, step
.irp store, vmovups, vmovntps
FUNCTION \name\()_\store
    vbroadcastss %xmm0, V(0)
    EACH %rdx, \step, \store
    RETURN
.endr
.endm

WRITER NAME(scale), SCALE_STEP
WRITER NAME(copy), COPY_STEP

.macro SCAN_STEP store
    prefetcht1 (%rcx,%rax)
    vmovups (%rsi,%rax), V(2)
    PREFIX_SUM V(2), V(3), V(4)
    vpermps V(2), V(5), V(3) /* off the total's chain, which is then one add a vector */
    vaddps V(0), V(2), V(2)
    vaddps V(3), V(0), V(0)
    vaddps V(1), V(2), V(2)
    \store V(2), (%rdi,%rax)
.endm

.macro SCAN name, store /* out rdi, x rsi, n rdx, ahead rcx, carry xmm0 */
FUNCTION \name\()_\store
    vbroadcastss %xmm0, V(1)
    ZERO V(0)
    ZERO V(4)
    vmovaps AT(last_lane), V(5)
    EACH %rdx, SCAN_STEP, \store
    RETURN
.endm

.macro NORM_STEP store
    prefetcht1 AHEAD(%rcx,%rax)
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
    FOLD_PAIR vaddps, vaddps, V(7)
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
    SCAN NAME(scan), \store
    NORMALISE NAME(normalise), \store
    STENCIL NAME(stencil), \store
.endr
