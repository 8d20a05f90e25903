/* The program sets the trap flag, and gets a signal after each of its own instructions. */
#include "check.h"

static volatile int steps;

static void on_step(int number, siginfo_t *info, void *context) {
    if (++steps == 3) REGISTERS(context)[REG_EFL] &= ~0x100;
    CHECK(((unsigned char *)REGISTERS(context)[REG_RIP])[-1] == 0x90);
}

int main(void) {
    handle(SIGTRAP, on_step, 0);
    asm volatile("pushf; orl $0x100, (%rsp); popf; nop; nop; nop");
    CHECK(steps == 3);
}
