/* Calls a function 1000 times, and then does as told: "crash", "kill" itself, or "linger" with a
 * child. */
#include "check.h"

__attribute__((noinline)) static void last_words(void) {
    asm volatile("");
}

int main(int argc, char **argv) {
    char how = argv[1][0];
    volatile char *forbidden = map(PAGE, PROT_NONE, MAP_PRIVATE);
    if (how != 'l' || fork() == 0) {
        REPEAT(i, 1000) last_words();
        if (how == 'c') *forbidden = 1;
        if (how == 'k') raise(SIGKILL);
        dprintf(1, "lingering\n");
    }
    sleep(120);
    puts("left behind");
}
