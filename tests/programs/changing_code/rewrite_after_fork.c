/* Parent and child put different code at an address that ran before the fork. */
#include "generate.h"

int main(void) {
    char *code = map(PAGE, RWX, MAP_PRIVATE);
    generate(code, 1);
    protect(code, PAGE, RX);
    CHECK(call(code) == 1);
    pid_t child = fork();
    CHECK(child == 0 || status_of(child) == 2);
    CHECK(call(code) == 1);
    protect(code, PAGE, RW);
    generate(code, child ? 3 : 2);
    protect(code, PAGE, RX);
    return child ? call(code) != 3 : call(code);
}
