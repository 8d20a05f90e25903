# 2 + 100 * 8 + 3 instructions. A read-modify-write is a load and a store, and there are 3 in each
# round. lea, nop and prefetch access nothing.
    .globl _start
_start:
    lea buffer(%rip), %rsi
    mov $100, %ecx
1:  addq $3, (%rsi)
    incl 8(%rsi)
    xor %cl, 16(%rsi)
    lea 8(%rsi), %rax
    nopl (%rsi)
    prefetcht0 (%rsi)
    dec %ecx
    jnz 1b
    mov $60, %eax
    xor %edi, %edi
    syscall
    .lcomm buffer, 64
    .section .note.GNU-stack, "", @progbits
