/* Bilinear sampling along one row. Its contract is `warp` in kernels.h.
 *
 * Neighbours in a row are one 64-bit load, which beats gathering them. Those loads are the limit,
 * so both instruction sets use 256-bit vectors. */
#include "x86_64_isa.h"

/* On the stack, for each sample: its square's index, and its place across and down that square. */
#define MOST 256 /* WARP_MOST in kernels.h */
#define INDEX 0
#define ACROSS (4 * MOST)
#define DOWN (8 * MOST)

CONSTANT eight, .long, 8
columns:
    .long 0, 1, 2, 3, 4, 5, 6, 7

/* Clamp a coordinate, store its fraction at `to`, and leave the square's edge as an integer. */
.macro SPLIT coordinate, last, last_edge, to
    vmaxps %ymm15, \coordinate, \coordinate
    vminps \last, \coordinate, %ymm2
    vminps \last_edge, \coordinate, \coordinate
    vcvttps2dq \coordinate, \coordinate
    vcvtdq2ps \coordinate, %ymm3
    vsubps %ymm3, %ymm2, %ymm2
    vmovups %ymm2, \to(%rsp,%rax)
.endm

/* Load one sample's top and bottom pairs into the 64-bit lane that `mask` selects. */
.macro FETCH sample, mask, top, bottom
    mov INDEX+4*\sample(%rsp,%rax), %r10d
.if \mask == 1
    vbroadcastsd (%rsi,%r10,4), \top
    vbroadcastsd (%r8,%r10,4), \bottom
.else
    vbroadcastsd (%rsi,%r10,4), %ymm4
    vbroadcastsd (%r8,%r10,4), %ymm5
    vblendpd $\mask, %ymm4, \top, \top
    vblendpd $\mask, %ymm5, \bottom, \bottom
.endif
.endm

/* a = a (1 - f) + b f, which is exact at both ends. */
.macro BLEND a, b, f
    vfnmadd231ps \f, \a, \a
    vfmadd231ps \f, \b, \a
.endm

FUNCTION NAME(warp) /* out rdi, image rsi, n rdx, `struct warp_row` rcx */
    sub $12*MOST, %rsp
    shl $2, %rdx
    vbroadcastss 0(%rcx), %ymm5
    vbroadcastss 4(%rcx), %ymm6
    vbroadcastss 8(%rcx), %ymm7
    vbroadcastss 12(%rcx), %ymm8
    vbroadcastss 16(%rcx), %ymm9
    vbroadcastss 20(%rcx), %ymm10
    vbroadcastss 24(%rcx), %ymm11
    vbroadcastss 28(%rcx), %ymm12
    vpbroadcastd 32(%rcx), %ymm13
    vpbroadcastd 36(%rcx), %ymm14
    vpaddd columns(%rip), %ymm14, %ymm14
    vpxor %ymm15, %ymm15, %ymm15
    xor %eax, %eax
    .p2align 4
1:  vcvtdq2ps %ymm14, %ymm0
    vmovaps %ymm0, %ymm1
    vpaddd eight(%rip), %ymm14, %ymm14
    vfmadd213ps %ymm5, %ymm7, %ymm0
    vfnmadd213ps %ymm6, %ymm8, %ymm1
    SPLIT %ymm0, %ymm9, %ymm11, ACROSS
    SPLIT %ymm1, %ymm10, %ymm12, DOWN
    vpmulld %ymm13, %ymm1, %ymm1
    vpaddd %ymm1, %ymm0, %ymm0
    vmovups %ymm0, INDEX(%rsp,%rax)
    add $32, %rax
    cmp %rdx, %rax
    jb 1b

    mov 40(%rcx), %r8
    mov 48(%rcx), %r9
    add %rsi, %r8
    add %rsi, %r9
    xor %eax, %eax
    .p2align 4
2:  FETCH 0, 1, %ymm0, %ymm2
    prefetcht1 (%r9,%r10,4)
    FETCH 1, 2, %ymm0, %ymm2
    FETCH 4, 4, %ymm0, %ymm2
    FETCH 5, 8, %ymm0, %ymm2
    FETCH 2, 1, %ymm1, %ymm3
    FETCH 3, 2, %ymm1, %ymm3
    FETCH 6, 4, %ymm1, %ymm3
    FETCH 7, 8, %ymm1, %ymm3
    vshufps $0x88, %ymm1, %ymm0, %ymm4
    vshufps $0xdd, %ymm1, %ymm0, %ymm5
    vshufps $0x88, %ymm3, %ymm2, %ymm6
    vshufps $0xdd, %ymm3, %ymm2, %ymm7
    vmovups ACROSS(%rsp,%rax), %ymm8
    vmovups DOWN(%rsp,%rax), %ymm9
    BLEND %ymm4, %ymm5, %ymm8
    BLEND %ymm6, %ymm7, %ymm8
    BLEND %ymm4, %ymm6, %ymm9
    vmovups %ymm4, (%rdi,%rax)
    add $32, %rax
    cmp %rdx, %rax
    jb 2b
    add $12*MOST, %rsp
    RETURN
