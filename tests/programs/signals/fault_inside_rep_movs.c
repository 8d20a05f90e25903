/* A copy faults on each page that it reaches, forwards and backwards, and goes on where it was. */
#include "check.h"

#define SIZE (4 * PAGE)
static char from[SIZE], *to;
static volatile long faults, step;

static void on_fault(int number, siginfo_t *info, void *context) {
    greg_t *registers = REGISTERS(context);
    long done = SIZE / 8 - registers[REG_RCX], offset = (step > 0 ? 0 : SIZE - 8) + step * done;
    CHECK(registers[REG_RSI] == (greg_t)from + offset && registers[REG_RDI] == (greg_t)to + offset);
    CHECK(done <= faults * PAGE / 8 && (registers[REG_EFL] >> 10 & 1) == (step < 0));
    CHECK(registers[REG_ERR] & 2);
    protect((void *)((long)info->si_addr & -PAGE), PAGE, RW);
    faults++;
}

int main(void) {
    handle(SIGSEGV, on_fault, 0);
    REPEAT(i, SIZE) from[i] = i % 251;
    for (step = 8; step >= -8; step -= 16) {
        to = map(SIZE, PROT_NONE, MAP_PRIVATE);
        faults = 0;
        long first = step > 0 ? 0 : SIZE - 8, left = SIZE / 8;
        void *source = from + first, *target = to + first;
        asm volatile("test %3, %3; jz 1f; std; 1: rep movsq; cld"
                     : "+S"(source), "+D"(target), "+c"(left) : "r"(first) : "memory");
        CHECK(faults == 4 && memcmp(from, to, SIZE) == 0);
    }
}
