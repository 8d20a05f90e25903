/* Handlers never return: they jump out of a fault, a loop and a system call. */
#include "check.h"

static sigjmp_buf back;

static void on_signal(int number, siginfo_t *info, void *context) {
    siglongjmp(back, number);
}

int main(void) {
    handle(SIGSEGV, on_signal, 0);
    handle(SIGALRM, on_signal, 0);
    volatile char *forbidden = map(PAGE, PROT_NONE, MAP_PRIVATE);
    for (volatile int round = 0; round < 90; round++) {
        int number = sigsetjmp(back, 1);
        if (number == 0) {
            if (round % 3 == 0) *forbidden = 1;
            ualarm(500, 0);
            for (;;) round % 3 == 1 ? compute(100) : pause();
        }
        CHECK(number == (round % 3 ? SIGALRM : SIGSEGV));
    }
}
