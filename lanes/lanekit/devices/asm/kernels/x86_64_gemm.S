/* The matmul micro-kernel, 6 rows by 4 vectors (AVX-512) or 2 (AVX2), and all smaller tiles.
 * Its contract is `tile_fn` in kernels.h. */
#include "x86_64_isa.h"

#ifdef AVX512
#define VECTORS 1, 2, 3, 4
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

/* rdi k, rsi a, rdx lda, rcx b, r8 ldb, r9 c, r10 ldc; rax is a's fourth row. */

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
    mov %r9, %r11
.else
    add %r10, %r11
.endif
.endm

.macro CLEAR index, c, b, a
    ZERO \c
    prefetcht1 \index*BYTES(%r11)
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

.macro STEP rows, vectors, offset
    ACROSS LOAD_B, \vectors, none, ROW0, B
    add %r8, %rcx
    DOWN BROADCAST_A, MULTIPLY, \rows, \vectors, \offset
.endm

.macro TILE name, rows, vectors
FUNCTION \name\()_\rows\()x\vectors
    mov 8(%rsp), %r10
    lea (%rdx,%rdx,2), %rax
    add %rsi, %rax
    DOWN POINT_AT_C, CLEAR, \rows, \vectors
    sub $4, %rdi
    jl 2f
    .p2align 4
1:  STEP \rows, \vectors, 0
    STEP \rows, \vectors, 4
    STEP \rows, \vectors, 8
    STEP \rows, \vectors, 12
    add $16, %rsi
    add $16, %rax
    sub $4, %rdi
    jge 1b
2:  add $4, %rdi
    jz 4f
3:  STEP \rows, \vectors, 0
    add $4, %rsi
    add $4, %rax
    dec %rdi
    jnz 3b
4:  cmpq $0, 16(%rsp)
    je 5f
    DOWN POINT_AT_C, ADD_C, \rows, \vectors
5:  DOWN POINT_AT_C, STORE_C, \rows, \vectors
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
