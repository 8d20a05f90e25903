/* The program's own filter turns a call into SIGSYS, and the handler answers it. */
#include "check.h"
#include "filter.h"

extern char after_call[];

static void on_call(int number, siginfo_t *info, void *context) {
    CHECK(info->si_syscall == SYS_getppid && info->si_call_addr == after_call);
    CHECK(REGISTERS(context)[REG_RIP] == (greg_t)after_call);
    REGISTERS(context)[REG_RAX] = -99;
}

int main(void) {
    handle(SIGSYS, on_call, 0);
    filter_call(SYS_getppid, SECCOMP_RET_TRAP);
    long result = SYS_getppid;
    asm volatile("syscall; after_call:" : "+a"(result) : : "rcx", "r11");
    CHECK(result == -99);
}
