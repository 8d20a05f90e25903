# After one instruction, runs 100 rounds of 1006. Each reads what it stored, but not at once.
    .globl _start
_start:
    mov $100, %ebx
1:  mov %ebx, cell(%rip)
    mov constant(%rip), %eax
    mov $500, %ecx
2:  dec %ecx
    jnz 2b
    mov cell(%rip), %eax
    dec %ebx
    jnz 1b
    mov $60, %eax
    xor %edi, %edi
    syscall

    .bss
cell:
    .long 0
constant:
    .long 0
