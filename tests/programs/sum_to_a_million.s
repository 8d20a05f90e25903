# Adds up the numbers to a million, changes the sum once, and adds them up again.

        .globl  _start
_start: xor     %ebx, %ebx
        mov     $1000000, %ecx
1:      add     %rcx, %rbx
        dec     %ecx
        jnz     1b

        ror     %rbx                    # instruction 3000002

        mov     $1000000, %ecx
2:      add     %rcx, %rbx
        dec     %ecx
        jnz     2b

        mov     $60, %eax
        xor     %edi, %edi
        syscall
