/* Handlers interrupt handlers, and each mask holds until its handler returns. */
#include "check.h"

static volatile int depth;

static void outer(int number, siginfo_t *info, void *context) {
    int own = ++depth;
    if (own < 20) raise(SIGUSR1);
    if (own == 20) raise(SIGUSR2);
    putchar('a' + own);
}

static void inner(int number, siginfo_t *info, void *context) {
    putchar('(');
    if (depth++ == 20) raise(SIGUSR2);
    putchar(')');
}

int main(void) {
    handle(SIGUSR1, outer, SA_NODEFER);
    handle(SIGUSR2, inner, 0);
    raise(SIGUSR1);
    CHECK(depth == 22);
}
