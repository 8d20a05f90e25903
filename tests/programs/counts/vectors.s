# 2 + 100 * 6 + 3 instructions. Each round has 2 loads and 2 stores, whatever their widths.
    .globl _start
_start:
    lea buffer(%rip), %rsi
    mov $100, %ecx
1:  movups 56(%rsi), %xmm0
    addsd (%rsi), %xmm0
    movups %xmm0, 120(%rsi)
    movss %xmm0, 8(%rsi)
    dec %ecx
    jnz 1b
    mov $60, %eax
    xor %edi, %edi
    syscall
    .lcomm buffer, 256
    .section .note.GNU-stack, "", @progbits
