/* Handlers run on the alternate stack, and see the interrupted stack in their context. */
#include "check.h"

static char stack[65536];
static char *volatile frame;
static volatile int ticks;

static void on_tick(int number, siginfo_t *info, void *context) {
    stack_t now;
    CHECK(sigaltstack(0, &now) == 0 && now.ss_flags == SS_ONSTACK);
    CHECK((size_t)((char *)&now - stack) < sizeof stack);
    CHECK(labs((char *)REGISTERS(context)[REG_RSP] - frame) < 4 * PAGE);
    ticks++;
}

int main(void) {
    frame = __builtin_frame_address(0);
    CHECK(sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = sizeof stack}, 0) == 0);
    handle(SIGALRM, on_tick, SA_ONSTACK);
    tick_every(1000);
    while (ticks < 50) compute(100);
    tick_every(0);
}
