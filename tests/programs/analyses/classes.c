// Repeats accesses that no programmer chose: those of calls, and those of a spin loop.
#include <stdlib.h>

static volatile int flag;

__attribute__((noipa)) static long callee(const char *text) {
    return atol(text) + atol(text);
}

__attribute__((noipa)) static void spin(void) {
    for (int turn = 0; turn < 1000 && !flag; turn++) __builtin_ia32_pause();
}

int main(int count, char **arguments) {
    long sum = 0;
    for (int i = 0; i < 1000; i++) sum += callee(arguments[count - 1]);
    spin();
    return sum != 0;
}
