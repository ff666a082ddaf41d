# gemm(c, a, b, m, k, n): c = a b in float32 with AVX2, 4 rows by 8 columns at a time.
# System V passes these in rdi, rsi, rdx, rcx, r8 and r9.
    .text
    .globl gemm
gemm:
    push %rbx
    push %r12
    push %r13
    shl $2, %r8                     # row strides, in bytes
    shl $2, %r9
    lea (%r8,%r8,2), %r12
    lea (%r9,%r9,2), %r13
rows:
    xor %eax, %eax                  # the column, in bytes
columns:
    vzeroall
    mov %rsi, %r10
    lea (%rdx,%rax), %r11
    lea (%rsi,%r8), %rbx            # the end of a's row
depth:
    vmovups (%r11), %ymm4
    vbroadcastss (%r10), %ymm5
    vfmadd231ps %ymm4, %ymm5, %ymm0
    vbroadcastss (%r10,%r8), %ymm5
    vfmadd231ps %ymm4, %ymm5, %ymm1
    vbroadcastss (%r10,%r8,2), %ymm5
    vfmadd231ps %ymm4, %ymm5, %ymm2
    vbroadcastss (%r10,%r12), %ymm5
    vfmadd231ps %ymm4, %ymm5, %ymm3
    add %r9, %r11
    add $4, %r10
    cmp %rbx, %r10
    jb depth
    lea (%rdi,%rax), %r10
    vmovups %ymm0, (%r10)
    vmovups %ymm1, (%r10,%r9)
    vmovups %ymm2, (%r10,%r9,2)
    vmovups %ymm3, (%r10,%r13)
    add $32, %rax
    cmp %r9, %rax
    jb columns
    lea (%rsi,%r8,4), %rsi
    lea (%rdi,%r9,4), %rdi
    sub $4, %rcx
    jg rows
    vzeroupper
    pop %r13
    pop %r12
    pop %rbx
    ret
