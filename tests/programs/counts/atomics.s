# 2 + 100 * 5 + 3 instructions. Each round has 3 atomics, each a load and a store.
    .globl _start
_start:
    lea buffer(%rip), %rsi
    mov $100, %ecx
1:  lock addq $1, (%rsi)
    xchg %rax, 8(%rsi)
    lock xadd %rdx, 16(%rsi)
    dec %ecx
    jnz 1b
    mov $60, %eax
    xor %edi, %edi
    syscall
    .lcomm buffer, 64
    .section .note.GNU-stack, "", @progbits
