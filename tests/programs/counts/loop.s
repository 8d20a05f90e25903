# 3 + 1000 * 6 + 3 instructions, with one load and one store in each round.
    .globl _start
_start:
    lea buffer(%rip), %rsi
    mov $1000, %ecx
    xor %edx, %edx
1:  add (%rsi), %rdx
    inc %rdx
    mov %edx, 8(%rsi)
    add $8, %rsi
    dec %ecx
    jnz 1b
    mov $60, %eax
    xor %edi, %edi
    syscall
    .lcomm buffer, 8008
    .section .note.GNU-stack, "", @progbits
