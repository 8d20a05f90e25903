# Stands in for the tuned function, whose signature it does not know. It runs a version with the
# caller's own registers and stack, and times it. Only r11, which carries no argument, is free.

    .macro around function
    .irp register, rax, rcx, rdx, rsi, rdi, r8, r9, r10
    push %\register
    .endr
    mov $0xe7, %eax                     # x87, SSE, AVX and AVX-512
    xor %edx, %edx
    xsave vector_registers(%rip)
    call \function
    mov %rax, %r11
    mov $0xe7, %eax
    xor %edx, %edx
    xrstor vector_registers(%rip)
    .irp register, r10, r9, r8, rdi, rsi, rdx, rcx, rax
    pop %\register
    .endr
    .endm

    .text
    .globl rewake_dispatch
    .type rewake_dispatch, @function
rewake_dispatch:
    .cfi_startproc
    # Only one thread is timed: the first to get here.
    mov timed_thread(%rip), %r11
    cmp %fs:0, %r11
    je .Lown_thread
    test %r11, %r11
    jnz .Luntimed
    push %rax
    .cfi_adjust_cfa_offset 8
    xor %eax, %eax
    mov %fs:0, %r11
    lock cmpxchg %r11, timed_thread(%rip)
    pop %rax
    .cfi_adjust_cfa_offset -8
    jne .Luntimed
.Lown_thread:
    # A call within a timed call is part of it. A flag would stay set after an exception.
    cmp timed_stack(%rip), %rsp
    jae .Ltimed
    jmp *timed_version(%rip)
.Luntimed:
    jmp *original(%rip)
.Ltimed:
    mov %rsp, timed_stack(%rip)
    # Arguments may be on the stack, so the version's return address takes the place of ours.
    pop %r11
    .cfi_endproc

    .cfi_startproc
    # The frame is empty, and unwinders tell such a one from its caller's only if it is a signal's.
    # They then expect an address within the call, not after it.
    .cfi_signal_frame
    .cfi_def_cfa_offset 0
    .cfi_register %rip, %r11
    dec %r11
    mov %rbx, caller(%rip)
    mov %r11, caller+8(%rip)
    lea caller(%rip), %rbx
    .cfi_escape 0x10, 3, 2, 0x73, 0     # rbx is at 0(%rbx)
    .cfi_escape 0x10, 16, 2, 0x73, 8    # the return address is at 8(%rbx)
    around before_call
    call *%r11
    around after_call
    mov 8(%rbx), %r11
    mov (%rbx), %rbx
    .cfi_restore %rbx
    .cfi_register %rip, %r11
    inc %r11
    movq $0, timed_stack(%rip)
    push %r11
    .cfi_def_cfa_offset 8
    ret
    .cfi_endproc

    .bss
    .balign 64
vector_registers:
    .zero 4096
caller:
    .zero 16
timed_stack:
    .zero 8

    .section .note.GNU-stack, "", @progbits
