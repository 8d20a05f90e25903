/* Instructions that raise a signal other than a page fault. */
#include "forms.h"

FORM("inc %rax; int3; inc %rdx")
FORM("int $4")
FORM("int $0x21")
FORM("int1")
FORM("inc %rax; ud2")
FORM("ud1 (%rbx), %eax")
/* `push %es`, which 64-bit code lacks. */
FORM("inc %rax; .byte 0x06")
FORM("hlt")
FORM("in $0x80, %al")
FORM("mov $0, %ecx; div %rcx")
FORM("movq $0, (%rbx); divq (%rbx)")
FORM("mov $0x80000000, %eax; cltd; movl $-1, (%rbx); idivl (%rbx)")
/* Addresses that are misaligned, or not canonical. */
FORM("movaps 1(%rbx), %xmm0")
FORM("vmovdqa %ymm0, 16(%rbx)")
FORM("vmovntdq %ymm0, 1(%rbx)")
FORM("lock cmpxchg16b 8(%rbx)")
FORM("fxsave 8(%rbx)")
FORM("mov (%rax), %rdx")
FORM("mov %rdx, (%rax)")
FORM("mov %rax, %rsp; push %rdx")
/* Floating point with its exceptions unmasked. */
FORM("movl $-1, (%rbx); ldmxcsr (%rbx)")
FORM("movl $0x1d80, (%rbx); ldmxcsr (%rbx); movq $0, (%rdi);"
     "cvtsi2sd %ecx, %xmm0; divsd (%rdi), %xmm0")
FORM("movw $0x37b, (%rbx); fldcw (%rbx); movl $0, (%rdi); fld1; fdivs (%rdi); fwait")
