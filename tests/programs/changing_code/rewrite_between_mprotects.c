/* Code is never writable and executable at once. A function on another page jumps straight to it.
 */
#include "generate.h"

int main(void) {
    char *caller = map(2 * PAGE, RW, MAP_PRIVATE), *code = caller + PAGE;
    caller[0] = 0xe9; /* jmp code */
    memcpy(caller + 1, &(int){PAGE - 5}, 4);
    protect(caller, PAGE, RX);
    REPEAT(i, 100) {
        protect(code, PAGE, RW);
        generate(code, i);
        protect(code, PAGE, RX);
        CHECK(call(caller) == i && call(code) == i);
    }
}
