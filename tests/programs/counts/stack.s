# 2 + 100 * 10 + 3 instructions. Each round makes 3 stores (push, two calls) and 3 loads.
    .globl _start
_start:
    mov $100, %ecx
    lea leaf(%rip), %rbx
1:  push %rcx
    call leaf
    call *%rbx
    pop %rcx
    dec %ecx
    jnz 1b
    mov $60, %eax
    xor %edi, %edi
    syscall
leaf:
    xor %ecx, %ecx
    ret
    .section .note.GNU-stack, "", @progbits
