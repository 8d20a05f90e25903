/* The stack, and rcx after a system call, hold the program's own addresses, even below a handler.
 */
#include "check.h"
#include <execinfo.h>

extern char after_call[], after_syscall[];

static void on_signal(int number, siginfo_t *info, void *context) {
    void *frames[16];
    CHECK(backtrace(frames, 16) > 3 && frames[2] == after_syscall);
}

int main(void) {
    char *seen;
    asm volatile("sub $128, %%rsp; call after_call; after_call: pop %0; add $128, %%rsp"
                 : "=r"(seen));
    CHECK(seen == after_call);
    handle(SIGUSR1, on_signal, 0);
    long result = SYS_kill;
    asm volatile("syscall; after_syscall:"
                 : "+a"(result), "=c"(seen)
                 : "D"(getpid()), "S"(SIGUSR1)
                 : "r11");
    CHECK(result == 0 && seen == after_syscall);
}
