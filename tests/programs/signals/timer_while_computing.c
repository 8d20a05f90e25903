/* Signals with the period of the argument, in microseconds, do not change what a loop computes. */
#include "check.h"

static volatile long ticks;

static void on_tick(int number, siginfo_t *info, void *context) {
    extern char __executable_start[], etext[];
    char *at = (char *)REGISTERS(context)[REG_RIP];
    CHECK((at >= __executable_start && at < etext) || labs(at - (char *)setitimer) < PAGE);
    /* A slow machine might otherwise never leave the handler. */
    if (++ticks == 3000) tick_every(0);
}

int main(int argc, char **argv) {
    volatile long rounds = 200000;
    uint64_t expected = compute(rounds);
    handle(SIGALRM, on_tick, 0);
    tick_every(atol(argv[1]));
    while (ticks < 200) CHECK(compute(rounds) == expected);
    tick_every(0);
}
