/* The matmul micro-kernel, 6 rows by 4 vectors (AVX-512) or 2 (AVX2), and all smaller tiles.
 * Its contract is in strip.h. */
#include "strip.h"
#include "x86_64_isa.h"

#ifdef AVX512
#define VECTORS 1, 2, 3, 4
#define WIDEST 4
#define B V(0), V(1), V(2), V(3)
#define A_EVEN V(4)
#define A_ODD V(5)
#define ROW0 V(8), V(9), V(10), V(11)
#define ROW1 V(12), V(13), V(14), V(15)
#define ROW2 V(16), V(17), V(18), V(19)
#define ROW3 V(20), V(21), V(22), V(23)
#define ROW4 V(24), V(25), V(26), V(27)
#define ROW5 V(28), V(29), V(30), V(31)
#else
#define VECTORS 1, 2
#define WIDEST 2
#define B V(0), V(1), none, none
#define A_EVEN V(2)
#define A_ODD V(3)
#define ROW0 V(4), V(5), none, none
#define ROW1 V(6), V(7), none, none
#define ROW2 V(8), V(9), none, none
#define ROW3 V(10), V(11), none, none
#define ROW4 V(12), V(13), none, none
#define ROW5 V(14), V(15), none, none
#endif

/* rdi the strip, rsi a, rax a's fourth row, rdx lda, rcx b, r8 ldb, and r9 the end of the part of
 * a that is taken eight steps at a time. r14 and r15 lead from a to the rows to prefetch. */

/* Call `action index, accumulator, b's register, a's register` across one row of the tile. */
.macro ACROSS action, vectors, a, c0, c1, c2, c3, b0, b1, b2, b3
    \action 0, \c0, \b0, \a
.if \vectors > 1
    \action 1, \c1, \b1, \a
.endif
.if \vectors > 2
    \action 2, \c2, \b2, \a
.endif
.if \vectors > 3
    \action 3, \c3, \b3, \a
.endif
.endm

/* Do that for each row, after `before row, offset, a's register`. */
.macro DOWN before, action, rows, vectors, offset=0
    \before 0, \offset, A_EVEN
    ACROSS \action, \vectors, A_EVEN, ROW0, B
.if \rows > 1
    \before 1, \offset, A_ODD
    ACROSS \action, \vectors, A_ODD, ROW1, B
.endif
.if \rows > 2
    \before 2, \offset, A_EVEN
    ACROSS \action, \vectors, A_EVEN, ROW2, B
.endif
.if \rows > 3
    \before 3, \offset, A_ODD
    ACROSS \action, \vectors, A_ODD, ROW3, B
.endif
.if \rows > 4
    \before 4, \offset, A_EVEN
    ACROSS \action, \vectors, A_EVEN, ROW4, B
.endif
.if \rows > 5
    \before 5, \offset, A_ODD
    ACROSS \action, \vectors, A_ODD, ROW5, B
.endif
.endm

.macro BROADCAST_A row, offset, a
.if \row == 0
    vbroadcastss \offset(%rsi), \a
.elseif \row < 3
    vbroadcastss \offset(%rsi,%rdx,\row), \a
.elseif \row == 3
    vbroadcastss \offset(%rax), \a
.elseif \row == 4
    vbroadcastss \offset(%rax,%rdx,1), \a
.else
    vbroadcastss \offset(%rax,%rdx,2), \a
.endif
.endm

.macro POINT_AT_C row, offset, a
.if \row == 0
    mov strip_c(%rdi), %r11
.else
    add strip_ldc(%rdi), %r11
.endif
.endm

.macro CLEAR index, c, b, a
    ZERO \c
.endm
.macro LOAD_B index, c, b, a
    vmovups \index*BYTES(%rcx), \b
.endm
.macro MULTIPLY index, c, b, a
    vfmadd231ps \b, \a, \c
.endm
.macro ADD_C index, c, b, a
    vaddps \index*BYTES(%r11), \c, \c
.endm
.macro STORE_C index, c, b, a
    vmovups \c, \index*BYTES(%r11)
.endm
.macro FETCH_C index, c, b, a /* the later line, if c is not aligned; the tile before took the other */
.if \index*BYTES % 64 == 0
    prefetchw \index*BYTES+60(%r11)
.endif
.endm
.macro PACK_B index, c, b, a
.if \index*BYTES % 64 == 0
    prefetcht1 \index*BYTES(%r11,%r12)
.endif
    vmovups \index*BYTES(%r11), \b
    vmovups \b, \index*BYTES(%r13)
.endm

.macro STEP rows, vectors, offset
    ACROSS LOAD_B, \vectors, none, ROW0, B
    add %r8, %rcx
    DOWN BROADCAST_A, MULTIPLY, \rows, \vectors, \offset
.endm

/* The prefetches lag by three lines, or they could evict the rows in use from their set of L1. */
.macro EIGHT_STEPS rows, vectors
.irp step, 0, 1, 2, 3, 4, 5, 6, 7
    STEP \rows, \vectors, 4*\step
.if \step == 0
    prefetcht1 -192(%rsi,%r14)
.elseif \step == 4
    prefetcht1 -192(%rsi,%r15)
.endif
.endr
    add $32, %rsi
    add $32, %rax
.endm

.macro NOTHING row, offset, a
.endm

/* Pack rows of the next block of b, with `pace` times eight steps after each, and prefetch the same
 * rows of a later panel. r10 counts the rows, r11 is from, r13 is to, r12 leads to the prefetch. */
.macro PACKING_STEPS rows, vectors
    decq strip_pack_tiles(%rdi)
    jl 4f
    mov strip_lead(%rdi), %r10
    imul $WIDEST*BYTES, %r10, %r12
    cmp strip_pack_tiles(%rdi), %r10
    cmovg strip_last_lead(%rdi), %r12
    mov strip_pack_rows(%rdi), %r10
    mov strip_from(%rdi), %r11
    mov strip_to(%rdi), %r13
    addq $WIDEST*BYTES, strip_from(%rdi)
    mov strip_to_panel(%rdi), %rbx
    add %rbx, strip_to(%rdi)
1:  ACROSS PACK_B, WIDEST, none, ROW0, B
    add strip_ld_from(%rdi), %r11
    add $WIDEST*BYTES, %r13
    mov strip_pace(%rdi), %rbx
2:  cmp %r9, %rsi
    jae 3f
    EIGHT_STEPS \rows, \vectors
    dec %rbx
    jg 2b
3:  dec %r10
    jnz 1b
4:
.endm

.macro OTHER_STEPS rows, vectors
    cmp %r9, %rsi
    jae 2f
    .p2align 5
1:  EIGHT_STEPS \rows, \vectors
    cmp %r9, %rsi
    jb 1b
2:  mov strip_k(%rdi), %r10
    and $7, %r10d
    jz 4f
3:  STEP \rows, \vectors, 0
    add $4, %rsi
    add $4, %rax
    dec %r10d
    jnz 3b
4:
.endm

/* One row times eight rows of b, with a in registers. This is all that a vector times a matrix
 * needs, and the general loop spends more instructions on each tile than on its arithmetic. */
.macro ONE_BY_EIGHT strip /* on macOS, a macro without parameters would take $8 for one */
    cmpq $8, strip_k(\strip)
    jne 4f
    cmpq $0, strip_pack_tiles(\strip)
    jg 4f
    cmpq $0, strip_accumulate(\strip)
    je 4f
    mov strip_a(\strip), %rsi
.irp a, V(8), V(9), V(10), V(11), V(12), V(13), V(14), V(15)
    vbroadcastss (%rsi), \a
    add $4, %rsi
.endr
    mov strip_b(\strip), %rcx
    mov strip_c(\strip), %r11
    mov strip_ldb(\strip), %r8
    mov strip_tiles(\strip), %r10
    lea (%r8,%r8,2), %r9
    .p2align 5
1:  lea (%rcx,%r8,4), %rax
.irp vector, VECTORS
.set at, (\vector-1)*BYTES
    vmulps at(%rcx), V(8), V(0)
    vmulps at(%rax), V(12), V(1)
    vfmadd231ps at(%rcx,%r8), V(9), V(0)
    vfmadd231ps at(%rax,%r8), V(13), V(1)
    vfmadd231ps at(%rcx,%r8,2), V(10), V(0)
    vfmadd231ps at(%rax,%r8,2), V(14), V(1)
    vfmadd231ps at(%rcx,%r9), V(11), V(0)
    vfmadd231ps at(%rax,%r9), V(15), V(1)
    vaddps V(1), V(0), V(0)
    vaddps at(%r11), V(0), V(0)
    vmovups V(0), at(%r11)
.endr
    add strip_panel(\strip), %rcx
    add $WIDEST*BYTES, %r11
    dec %r10
    jnz 1b
    mov %rcx, strip_b(\strip)
    mov %r11, strip_c(\strip)
    RETURN
4:
.endm

.macro TILE name, rows, vectors
FUNCTION \name\()_\rows\()x\vectors
.if \rows == 1 && \vectors == WIDEST
    ONE_BY_EIGHT %rdi
.endif
.irp saved, %rbx, %rbp, %r12, %r13, %r14, %r15
    push \saved
.endr
    mov strip_lda(%rdi), %rdx
    mov strip_ldb(%rdi), %r8
    mov strip_k(%rdi), %r9
    and $-8, %r9
    shl $2, %r9
    add strip_a(%rdi), %r9
    mov strip_next_a(%rdi), %r15
    sub strip_a(%rdi), %r15
    sub strip_next_lda(%rdi), %r15
    mov $3, %ebp
5:  dec %ebp /* three tiles prefetch the next strip's six rows */
    jl 6f
    mov strip_next_lda(%rdi), %r14
    add %r15, %r14
    mov strip_next_lda(%rdi), %r15
    add %r14, %r15
6:  mov strip_a(%rdi), %rsi
    lea (%rdx,%rdx,2), %rax
    add %rsi, %rax
    mov strip_b(%rdi), %rcx
    mov strip_panel(%rdi), %r10
    add %r10, strip_b(%rdi)
    DOWN NOTHING, CLEAR, \rows, \vectors
    DOWN POINT_AT_C, FETCH_C, \rows, \vectors
    PACKING_STEPS \rows, \vectors
    OTHER_STEPS \rows, \vectors
    cmpq $0, strip_accumulate(%rdi)
    je 1f
    DOWN POINT_AT_C, ADD_C, \rows, \vectors
1:  DOWN POINT_AT_C, STORE_C, \rows, \vectors
    addq $\vectors*BYTES, strip_c(%rdi)
    decq strip_tiles(%rdi)
    jnz 5b
.irp saved, %r15, %r14, %r13, %r12, %rbp, %rbx
    pop \saved
.endr
    RETURN
.endm

.irp rows, 1, 2, 3, 4, 5, 6
.irp vectors, VECTORS
    TILE NAME(tile), \rows, \vectors
.endr
.endr

/* peak(count): 12 independent multiply-adds, `count` times. Enough to fill two pipes. */
FUNCTION NAME(peak)
    vzeroall
1:
.irp r, V(2), V(3), V(4), V(5), V(6), V(7), V(8), V(9), V(10), V(11), V(12), V(13)
    vfmadd231ps V(0), V(1), \r
.endr
    dec %rdi
    jnz 1b
    RETURN
