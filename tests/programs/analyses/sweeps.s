# Reads 100 lines three times over. Then one addition to memory spans the last two.
        .globl _start
_start: mov $3, %ecx
1:      xor %eax, %eax
2:      mov lines(%rax), %rdx
        add $64, %eax
        cmp $100 * 64, %eax
        jne 2b
        dec %ecx
        jnz 1b
        addq $1, lines + 99 * 64 - 4
        mov $60, %eax
        xor %edi, %edi
        syscall

        .bss
        .balign 64
lines:  .skip 100 * 64
