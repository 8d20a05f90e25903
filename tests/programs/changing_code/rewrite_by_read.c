/* The kernel writes the new code. */
#include "generate.h"

int main(void) {
    char *code = map(PAGE, RWX, MAP_PRIVATE), next[FUNCTION_SIZE];
    int ends[2];
    CHECK(pipe(ends) == 0);
    REPEAT(i, 20) {
        generate(next, i);
        CHECK(write(ends[1], next, sizeof next) == sizeof next &&
              read(ends[0], code, PAGE) == sizeof next);
        CHECK(call(code) == i);
    }
}
