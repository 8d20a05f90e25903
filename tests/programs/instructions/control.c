/* Branches with short reach, odd operands or odd targets. */
#include "forms.h"

FORM("1: add %rcx, %rax; loop 1b")
FORM("1: cmp $3, %rcx; loopne 1b")
FORM("1: cmp %rax, %rax; loope 1b")
FORM("bts $40, %rcx; 1: inc %rax; addr32 loop 1b")
FORM("jrcxz 1f; inc %rax; xor %ecx, %ecx; jrcxz 1f; inc %rdx; 1:")
FORM("shl $32, %rcx; jecxz 1f; inc %rax; 1:")
FORM("call 1f; 1: pop %rax")
FORM("push %rax; call 1f; jmp 2f; 1: ret $8; 2:")
FORM("push $1f; ret; inc %rax; 1:")
FORM("call 1f; inc %rax; 1: addq $3, (%rsp); call 2f; jmp 3f; 2: rep ret; 3:")
FORM("push $1f; call *(%rsp); inc %rax; 1:")
FORM("movq $1f, -8(%rsp); call *-8(%rsp); inc %rax; 1:")
FORM("movq $1f, data(%rip); notrack jmp *data(%rip); inc %rax; 1: endbr64")
FORM("movq $1f, %fs:local@tpoff; call *%fs:local@tpoff; inc %rax; 1:")
FORM("bnd call 1f; jmp 2f; 1: bnd ret; 2:")
/* Into the middle of an instruction that has run: past its prefix. */
FORM("1: lock; 2: incl (%rbx); loop 2b")
FORM(".rept 300; add %rcx, (%rbx); .endr")
