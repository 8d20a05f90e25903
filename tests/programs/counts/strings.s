# 9 + 3 instructions. A rep form is one instruction, and each of its elements is one access:
# 100 stores, then 50 loads and 50 stores, then none.
    .globl _start
_start:
    lea buffer(%rip), %rdi
    mov %rdi, %rsi
    mov $7, %eax
    mov $100, %ecx
    rep stosq
    mov $50, %ecx
    rep movsb
    xor %ecx, %ecx
    rep movsq
    mov $60, %eax
    xor %edi, %edi
    syscall
    .lcomm buffer, 1024
    .section .note.GNU-stack, "", @progbits
