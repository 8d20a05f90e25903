/* Nothing below the stack pointer changes, through new code, system calls and indirect jumps. */
#include "check.h"

static char stack[4 * PAGE];
static volatile int ticks;

static void on_tick(int number, siginfo_t *info, void *context) {
    ticks++;
}

int main(void) {
    static char alternate[65536];
    CHECK(sigaltstack(&(stack_t){.ss_sp = alternate, .ss_size = sizeof alternate}, 0) == 0);
    handle(SIGALRM, on_tick, SA_ONSTACK);
    memset(stack, 0x5a, sizeof stack);
    tick_every(1000);
    asm volatile(
        "mov %%rsp, %%r12; mov %[top], %%rsp;"
        "1: mov %[quick], %%eax; syscall; mov %[managed], %%eax; xor %%edi, %%edi; syscall;"
        "cpuid; lock addl $0, %[ticks]; lea 2f(%%rip), %%rax; jmp *%%rax;"
        "2: cmpl $20, %[ticks]; jb 1b; mov %%r12, %%rsp"
        : [ticks] "+m"(ticks)
        : [top] "r"(stack + 2 * PAGE), [quick] "i"(SYS_getpid), [managed] "i"(SYS_brk)
        : "rax", "rbx", "rcx", "rdx", "rdi", "r11", "r12", "memory");
    REPEAT(i, sizeof stack) CHECK(stack[i] == 0x5a);
}
