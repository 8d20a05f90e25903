/* Children start with a copy of memory, and their writes stay their own. */
#include "check.h"

static volatile int value = 10;

int main(void) {
    pid_t children[8];
    REPEAT(i, 8) {
        if ((children[i] = fork()) == 0) exit(value += i);
        value++;
    }
    REPEAT(i, 8) CHECK(status_of(children[i]) == 10 + 2 * i);
    CHECK(value == 18);
}
