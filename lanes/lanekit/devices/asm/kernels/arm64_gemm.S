/* The matmul micro-kernel for NEON, 6 rows by 4 vectors, and all smaller tiles.
 * Its contract is `tile_fn` in kernels.h.
 *
 * x0 k, x1 a, x2 lda, x3 b, x4 ldb, x5 c, x6 ldc, x7 accumulate; x9 to x14 walk the rows of a.
 * v0 to v3 hold b, v4 and v5 a, and v8 to v31 the tile. x18 is Apple's, and stays untouched. */
#include "symbols.h"

.macro ACROSS action, vectors, a, c0, c1, c2, c3
    \action 0, \c0, \a
.if \vectors > 1
    \action 1, \c1, \a
.endif
.if \vectors > 2
    \action 2, \c2, \a
.endif
.if \vectors > 3
    \action 3, \c3, \a
.endif
.endm

.macro ROW row, rows, before, action, vectors, pointer, a, c0, c1, c2, c3
.if \row < \rows
    \before \row, \pointer, \a
    ACROSS \action, \vectors, \a, \c0, \c1, \c2, \c3
.endif
.endm

.macro DOWN before, action, rows, vectors
    ROW 0, \rows, \before, \action, \vectors, x9, 4, 8, 9, 10, 11
    ROW 1, \rows, \before, \action, \vectors, x10, 5, 12, 13, 14, 15
    ROW 2, \rows, \before, \action, \vectors, x11, 4, 16, 17, 18, 19
    ROW 3, \rows, \before, \action, \vectors, x12, 5, 20, 21, 22, 23
    ROW 4, \rows, \before, \action, \vectors, x13, 4, 24, 25, 26, 27
    ROW 5, \rows, \before, \action, \vectors, x14, 5, 28, 29, 30, 31
.endm

.macro POINT_AT_A row, pointer, a
    mov \pointer, x1
    add x1, x1, x2
.endm
.macro LOAD_A row, pointer, a
    ldr s\a, [\pointer], #4
.endm
.macro POINT_AT_C row, pointer, a
.if \row == 0
    mov x15, x5
.else
    add x15, x15, x6
.endif
.endm

.macro CLEAR index, c, a
    movi v\c\().4s, #0
.endm
.macro LOAD_B index, c, a
    ldr q\index, [x3, #16*\index]
.endm
.macro MULTIPLY index, c, a
    fmla v\c\().4s, v\index\().4s, v\a\().s[0]
.endm
.macro ADD_C index, c, a
    ldr q\index, [x15, #16*\index]
    fadd v\c\().4s, v\c\().4s, v\index\().4s
.endm
.macro STORE_C index, c, a
    str q\c, [x15, #16*\index]
.endm

.macro TILE rows, vectors
FUNCTION tile_neon_\rows\()x\vectors
    stp d8, d9, [sp, #-64]!
    stp d10, d11, [sp, #16]
    stp d12, d13, [sp, #32]
    stp d14, d15, [sp, #48]
    DOWN POINT_AT_A, CLEAR, \rows, \vectors
1:  ACROSS LOAD_B, \vectors, 0, 0, 0, 0, 0
    add x3, x3, x4
    DOWN LOAD_A, MULTIPLY, \rows, \vectors
    subs x0, x0, #1
    b.ne 1b
    cbz x7, 2f
    DOWN POINT_AT_C, ADD_C, \rows, \vectors
2:  DOWN POINT_AT_C, STORE_C, \rows, \vectors
    ldp d10, d11, [sp, #16]
    ldp d12, d13, [sp, #32]
    ldp d14, d15, [sp, #48]
    ldp d8, d9, [sp], #64
    ret
.endm

.irp rows, 1, 2, 3, 4, 5, 6
.irp vectors, 1, 2, 3, 4
    TILE \rows, \vectors
.endr
.endr

/* peak(count): 12 independent multiply-adds, `count` times. */
FUNCTION peak_neon
.irp r, 0, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27
    movi v\r\().4s, #0
.endr
1:
.irp r, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27
    fmla v\r\().4s, v0.4s, v0.4s
.endr
    subs x0, x0, #1
    b.ne 1b
    ret
