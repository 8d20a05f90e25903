/* A store past the end of a mapped file gets SIGBUS, and succeeds once the file has grown. */
#include "check.h"

static int file;
static volatile char *volatile memory;
static volatile int faults;

static void on_fault(int number, siginfo_t *info, void *context) {
    CHECK(info->si_addr == memory + 5 && info->si_code == BUS_ADRERR &&
          REGISTERS(context)[REG_ERR] & 2);
    CHECK(ftruncate(file, PAGE) == 0);
    faults++;
}

int main(void) {
    handle(SIGBUS, on_fault, 0);
    memory = mmap(0, PAGE, RW, MAP_SHARED, file = memfd_create("empty", 0), 0);
    memory[5] = 9;
    CHECK(faults == 1 && memory[5] == 9);
}
