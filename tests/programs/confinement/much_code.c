/* Runs more code than a small cache holds, in a process and then in its child. */
#include "check.h"

#define COUNT 60000

int main(void) {
    static const char add[] = {0x48, 0xff, 0x07}; /* incq (%rdi) */
    char *code = map(sizeof add * COUNT + 1, RW, MAP_PRIVATE);
    REPEAT(i, COUNT) memcpy(code + sizeof add * i, add, sizeof add);
    code[sizeof add * COUNT] = 0xc3;
    protect(code, sizeof add * COUNT + 1, RX);
    long sum = 0;
    ((void (*)(long *))code)(&sum);
    pid_t child = fork();
    ((void (*)(long *))code)(&sum);
    CHECK(sum == 2 * COUNT);
    if (child != 0) CHECK(status_of(child) == 0);
}
