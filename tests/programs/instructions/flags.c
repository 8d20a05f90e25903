/* Flags that the manual leaves undefined are read, and defined ones live long. */
#include "forms.h"

/* Moves all status flags into registers, which replay checks. */
#define READ "seto %r8b; sets %r9b; setz %r10b; setp %r11b; setc %r12b; lahf"
#define ACROSS(code)                                                                               \
    FORM(code "; " READ)                                                                           \
    FORM(code "; mov %rax, (%rdi); jmp 1f; 1: " READ)                                              \
    FORM("call 1f; " READ "; jmp 2f; 1: " code "; ret; 2:")                                        \
    FORM("mov $1f, %r13; " code "; jmp *%r13; 1: " READ)                                           \
    FORM(code "; call 1f; jmp 2f; 1: " READ "; ret; 2:")                                           \
    FORM(code "; mov $0, %ecx; shl %cl, %r14; repe cmpsb; " READ)                                  \
    FORM(code "; inc %r14; " READ)

ACROSS("cmp %rax, %rdx")
ACROSS("add %rax, (%rbx)")
ACROSS("and %rax, %rdx")
ACROSS("imul %rax, %rdx")
ACROSS("mulq (%rbx)")
ACROSS("mov $1, %edx; div %rcx")
ACROSS("bsf %rax, %rdx")
ACROSS("tzcnt (%rbx), %rdx")
ACROSS("shl $7, %rax")
ACROSS("sarb %cl, (%rbx)")
ACROSS("rol $3, %rax")
ACROSS("shld $20, %ax, %dx")
ACROSS("bt %rcx, %rax")
ACROSS("andn %rax, %rdx, %r15")
ACROSS("bextr %rcx, %rax, %r15")
FORM("imul %rax, %rdx; mov $24, %eax; syscall; " READ)
