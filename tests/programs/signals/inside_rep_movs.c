/* Signals that come during long copies see registers that agree with each other. */
#include "check.h"

#define SIZE (4 << 20)
static char from[SIZE], to[SIZE];
static volatile int ticks;
extern char copying[];

static void on_tick(int number, siginfo_t *info, void *context) {
    greg_t *registers = REGISTERS(context);
    if (registers[REG_RIP] == (greg_t)copying) {
        long done = SIZE - registers[REG_RCX];
        CHECK(registers[REG_RSI] == (greg_t)from + done && registers[REG_RDI] == (greg_t)to + done);
        CHECK(done == 0 || to[done - 1] == from[done - 1]);
    }
    ticks++;
}

int main(void) {
    handle(SIGALRM, on_tick, 0);
    tick_every(200);
    for (int round = 1; ticks < 20; round++) {
        memset(from, round, SIZE);
        void *source = from, *target = to;
        long left = SIZE;
        asm volatile("copying: rep movsb" : "+S"(source), "+D"(target), "+c"(left) : : "memory");
        CHECK(left == 0 && memcmp(from, to, SIZE) == 0);
    }
}
