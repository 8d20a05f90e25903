/* A read restarts after each handler, whose context shows it about to be made again. */
#include "check.h"

static int ends[2];
static volatile int restarts;
extern char reading[];

static void on_tick(int number, siginfo_t *info, void *context) {
    greg_t *registers = REGISTERS(context);
    if (registers[REG_RIP] != (greg_t)reading) return;
    CHECK(registers[REG_RAX] == SYS_read && registers[REG_RDI] == ends[0]);
    if (++restarts == 5) CHECK(write(ends[1], "x", 1) == 1);
}

int main(void) {
    CHECK(pipe(ends) == 0);
    handle(SIGALRM, on_tick, SA_RESTART);
    tick_every(2000);
    char byte;
    long result = SYS_read;
    asm volatile("reading: syscall"
                 : "+a"(result)
                 : "D"(ends[0]), "S"(&byte), "d"(1)
                 : "rcx", "r11", "memory");
    CHECK(result == 1 && byte == 'x' && restarts >= 5);
}
