/* A fault inside its own handler kills the program. */
#include "check.h"

static volatile char *forbidden;

static void on_fault(int number, siginfo_t *info, void *context) {
    dprintf(1, "in the handler\n");
    *forbidden = 2;
}

int main(void) {
    forbidden = map(PAGE, PROT_NONE, MAP_PRIVATE);
    handle(SIGSEGV, on_fault, 0);
    *forbidden = 1;
}
