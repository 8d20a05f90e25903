# Retires 2 + 5 * 100000 + 3 instructions. Each round adds one to a counter in memory.
    .globl _start
_start:
    mov $100000, %ebx
    lea counter(%rip), %rbp
1:  call bump
    dec %ebx
    jnz 1b
    mov $60, %eax
    xor %edi, %edi
    syscall

    .type bump, @function
bump:
    incq (%rbp)
    ret
    .size bump, . - bump

    .bss
counter:
    .quad 0
