/* The matmul micro-kernel for NEON, 6 rows by 4 vectors, and all smaller tiles.
 * Its contract is in strip.h. It packs before each tile's steps, and prefetches nothing.
 *
 * x0 the strip, x1 a, x2 lda, x3 b, x4 ldb, x5 c, x6 ldc, x8 k; x9 to x14 walk the rows of a.
 * v0 to v3 hold b, v4 and v5 a, and v8 to v31 the tile. x18 is Apple's, and stays untouched. */
#include "strip.h"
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

/* Load a field, and store it back with `amount` added. */
.macro TAKE r, field, amount
    ldr \r, [x0, #\field]
    add x15, \r, \amount
    str x15, [x0, #\field]
.endm

.macro PACK
    ldp x7, x8, [x0, #strip_pack_tiles]
    subs x7, x7, #1
    b.lt 2f
    str x7, [x0, #strip_pack_tiles]
    ldr x2, [x0, #strip_ld_from]
    ldr x4, [x0, #strip_to_panel]
    TAKE x1, strip_from, #64
    TAKE x3, strip_to, x4
1:  ld1 {v0.4s, v1.4s, v2.4s, v3.4s}, [x1], x2
    st1 {v0.4s, v1.4s, v2.4s, v3.4s}, [x3], #64
    subs x8, x8, #1
    b.ne 1b
2:
.endm

.macro TILE rows, vectors
FUNCTION tile_neon_\rows\()x\vectors
    stp d8, d9, [sp, #-64]!
    stp d10, d11, [sp, #16]
    stp d12, d13, [sp, #32]
    stp d14, d15, [sp, #48]
3:  PACK
    ldr x8, [x0, #strip_k]
    ldp x1, x2, [x0, #strip_a]
    ldp x4, x7, [x0, #strip_ldb]
    TAKE x3, strip_b, x7
    TAKE x5, strip_c, #16*\vectors
    ldp x6, x7, [x0, #strip_ldc]
    DOWN POINT_AT_A, CLEAR, \rows, \vectors
1:  ACROSS LOAD_B, \vectors, 0, 0, 0, 0, 0
    add x3, x3, x4
    DOWN LOAD_A, MULTIPLY, \rows, \vectors
    subs x8, x8, #1
    b.ne 1b
    cbz x7, 2f
    DOWN POINT_AT_C, ADD_C, \rows, \vectors
2:  DOWN POINT_AT_C, STORE_C, \rows, \vectors
    ldr x7, [x0, #strip_tiles]
    subs x7, x7, #1
    str x7, [x0, #strip_tiles]
    b.ne 3b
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
