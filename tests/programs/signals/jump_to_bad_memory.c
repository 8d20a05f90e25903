/* Fetching from unmapped or non-executable memory faults at the target, and can be resumed. */
#include "check.h"

static char *volatile expected_ip, *volatile expected_address;
static volatile int expected_code, faults;

static void on_fault(int number, siginfo_t *info, void *context) {
    greg_t *registers = REGISTERS(context);
    CHECK(registers[REG_RIP] == (greg_t)expected_ip && info->si_addr == expected_address);
    CHECK(info->si_code == expected_code && registers[REG_TRAPNO] == 14 && registers[REG_ERR] & 16);
    faults++;
    if (info->si_code == SEGV_ACCERR) return protect(info->si_addr, PAGE, RX);
    /* Return as the function would have. */
    registers[REG_RAX] = 7;
    registers[REG_RIP] = *(greg_t *)registers[REG_RSP];
    registers[REG_RSP] += 8;
}

static void call(char *target, char *ip, char *address, int code) {
    expected_ip = ip, expected_address = address, expected_code = code, faults = 0;
    CHECK(((int (*)(void))target)() == 7 && faults == 1);
}

int main(void) {
    handle(SIGSEGV, on_fault, 0);
    char *first = map(2 * PAGE, RW, MAP_PRIVATE), *second = first + PAGE;
    const char code[] = {0x90, 0xb8, 7, 0, 0, 0, 0xc3}; /* nop; mov $7, %eax; ret */
    memcpy(first, code, sizeof code);
    memcpy(second - 3, code, sizeof code);
    call(first, first, first, SEGV_ACCERR);
    /* The mov begins on a page that can run, and ends on one that cannot. */
    call(second - 3, second - 2, second, SEGV_ACCERR);
    munmap(first, 2 * PAGE);
    call(first, first, first, SEGV_MAPERR);
    call(0, 0, 0, SEGV_MAPERR);
}
