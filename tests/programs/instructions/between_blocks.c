/* What the recorder keeps in registers or leaves out must not show, also at a fault. */
#include "forms.h"

/* r9 to r11, across each kind of exit. */
FORM("inc %r9; inc %r10; inc %r11; jmp 1f; 1: add %r9, %r10; add (%rbx), %r11")
FORM("mov %rcx, %r11; cmp $5, %r11; je 1f; inc %r9; 1: add %r11, (%rbx)")
FORM("mov $1f, %r9; jmp *%r9; 1: mov $2f, %r10; jmp *%r10; 2: mov $3f, %r11; call *%r11; 3:")
FORM("call 1f; mov (%rbx), %r9; jmp 2f; 1: xchg %r10, %r11; ret; 2:")
FORM("push %r9; push %r10; push %r11; pop %r9; pop %r10; pop %r11; mov %r11, (%rbx)")
FORM("mov %r10, %r8; xor %r10d, %r10d; mov (%rsp), %r9; mov (%rbx), %r10; cmp %r8, %r9")
FORM("mov $39, %eax; syscall; xor %eax, %eax; xor %r11d, %r11d; cmp (%rbx), %r10")
FORM("mov %ah, 1(%rsp); mov 2(%rsp), %dh; cmp (%rbx), %r9")
/* Loops that are long enough for stamps, with few free registers or none. */
FORM("mov $50000, %r11d; 1: add %r11, %r10; mov %r10, 8(%rsp); dec %r11; cmp $0, %r11; jne 1b")
FORM("mov $50000, %ecx; 1: add (%rbx), %r9; add %r9, %r10; add %r10, %r11; sub $1, %ecx; jnz 1b")
FORM("mov $9000, %ecx; 1: add %rsi, %rax; add %rdx, %rbp; add %r8, %r9; add %r10, %r11;"
     "add %r12, %r13; add %r14, %r15; add %rdi, (%rbx); sub $1, %ecx; jnz 1b")
FORM("mov $20000, %ecx; 1: lock addq $1, (%rbx); add %r9, %r10; add %r10, %r11; sub $1, %ecx;"
     "jnz 1b")
FORM("mov $50000, %ecx; 1: add %rcx, %r9; cmp $7, %ecx; je 2f; push %r9; pop %r10; sub $1, %ecx;"
     "jnz 1b; 2:")
/* A vector loop that ends at memory which is not mapped, in each direction. */
FORM("lea 8160(%rdi), %r9; 1: vmovups (%rdi), %ymm0; add $32, %rdi; cmp %r9, %rdi; jbe 1b")
FORM("lea -8192(%rsi), %r9; 1: vmovups (%rsi), %ymm0; sub $32, %rsi; cmp %r9, %rsi; jae 1b")
/* Flags from a comparison that can run again after a check, and from one that cannot. */
FORM("cmp %rcx, %rdx; mov (%rsi), %rax; mov %rax, (%rbx); push %rax; setb %r8b")
FORM("test %r9, %r10; mov (%rsi), %rax; adc (%rbx), %rax; cmp %rax, %rdx")
FORM("cmp %rax, %rdx; mov (%rbx), %rax; setl %r8b")
FORM("cmp %rax, %rdx; xchg %rax, %rdx; mov (%rbx), %r8; setl %r8b")
FORM("cmp %rax, %rdx; stc; mov (%rbx), %r8; setb %r8b")
FORM("cmp %rsp, %rsi; push %rax; mov (%rbx), %r8")
/* A store to what was just read, and stores that only seem so. */
FORM("mov (%rbx), %rax; add (%rsi), %rax; mov %rax, (%rbx); cmp (%rbx), %rdx")
FORM("mov 64(%rbx), %eax; mov %rdx, 64(%rbx); cmp 64(%rbx), %rdx")
FORM("mov 128(%rbx), %rax; add $8, %rbx; mov %rax, 128(%rbx); cmp 128(%rbx), %rdx")
FORM("mov $64, %ecx; bt %rcx, 256(%rbx); mov %rdx, 256(%rbx); cmp 256(%rbx), %rdx")
/* An operand whose pieces are beyond a displacement's reach. */
FORM("sub $0x7fffffff, %rbx; fldt 0x7fffffff(%rbx); fstpt (%rdi)")
