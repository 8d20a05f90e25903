/* Enters `target` five times from outside, and leaves it in a different way each time. Between those
   times it runs far more instructions than all of them take. */
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#define APART __attribute__((noipa))

static jmp_buf back;
static volatile long total;

APART static void elsewhere(void) {
    for (long i = 0; i < 2000000; i++)
        total += i;
}

APART static void tail(void) { total++; }
static void handler(int signal) { total += signal; }

APART void target(int how, int depth) {
    if (depth > 0) {
        target(how, depth - 1);
        total++;
    } else if (how == 1) {
        longjmp(back, 1);
    } else if (how == 2) {
        raise(SIGUSR1);
    } else if (how == 3) {
        tail();
    }
}

int main(void) {
    signal(SIGUSR1, handler);
    for (volatile int how = 0; how < 4; how++) {
        if (!setjmp(back))
            target(how, how == 3 ? 0 : 5);
        elsewhere();
    }
    if (fork() == 0) {
        target(0, 0);
        elsewhere();
        _exit(0);
    }
    wait(NULL);
    printf("%ld\n", total);
}
