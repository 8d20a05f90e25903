// Handlers that return and that jump out. The argument says where their stack is.
#include <setjmp.h>
#include <signal.h>
#include <string.h>
#include "waste.h"

static sigjmp_buf back;
static char low[1 << 16];

KEEP void returns(int signal) { spend(); waste(); AFTER; }
KEEP void jumps(int signal) { spend(); waste(); siglongjmp(back, 1); }
KEEP void interrupted(int signal) { raise(signal); waste(); AFTER; }
KEEP void catcher(void) {
    interrupted(SIGUSR1);
    if (!sigsetjmp(back, 1)) interrupted(SIGUSR2);
    cell = 7;
    waste();
    AFTER;
}

int main(int count, char **words) {
    char high[sizeof low];
    stack_t stack = {.ss_sp = strcmp(words[1], "low") ? high : low, .ss_size = sizeof low};
    sigaltstack(&stack, 0);
    int flags = strcmp(words[1], "same") ? SA_ONSTACK : 0;
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = returns, .sa_flags = flags}, 0);
    sigaction(SIGUSR2, &(struct sigaction){.sa_handler = jumps, .sa_flags = flags}, 0);
    for (int i = 0; i < 2; i++) catcher();
    waste();
    return 0;
}
