/* Exporting a function from assembly, on ELF and Mach-O. */
#define JOIN_(a, b) a##_##b
#define JOIN(a, b) JOIN_(a, b)

.macro FUNCTION name
    .p2align 5
#ifdef __APPLE__
    .globl _\name
_\name:
#else
    .globl \name
    .hidden \name
    .type \name, %function
\name:
#endif
.endm

#ifndef __APPLE__
    .section .note.GNU-stack, "", %progbits
#endif
    .text
