/* A function in writable memory changes between calls, also back to what it was, and across pages.
 */
#include "generate.h"

int main(void) {
    char *code = map(2 * PAGE, RWX, MAP_PRIVATE);
    REPEAT(i, 300) {
        char *at = i < 200 ? code : code + PAGE - i % 7;
        generate(at, i % 50);
        CHECK(call(at) == i % 50 && call(at) == i % 50);
    }
}
