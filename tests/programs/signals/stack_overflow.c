/* The stack grows to its limit, and the handler gets the fault on the alternate stack. */
#include "check.h"
#include <sys/resource.h>

static char stack[65536];

static void on_fault(int number, siginfo_t *info, void *context) {
    CHECK(labs((char *)info->si_addr - (char *)REGISTERS(context)[REG_RSP]) < PAGE);
    _exit(0);
}

int main(void) {
    CHECK(setrlimit(RLIMIT_STACK, &(struct rlimit){1 << 20, 1 << 20}) == 0);
    CHECK(sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = sizeof stack}, 0) == 0);
    handle(SIGSEGV, on_fault, SA_ONSTACK);
    asm volatile("1: push %rax; call 1b");
    return 1;
}
