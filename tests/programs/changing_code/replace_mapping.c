/* Other code is moved or mapped over code that has run. */
#include "generate.h"

static char *function(int value) {
    char *code = map(PAGE, RW, MAP_PRIVATE);
    generate(code, value);
    protect(code, PAGE, RX);
    CHECK(call(code) == value);
    return code;
}

int main(void) {
    char *code = function(1);
    CHECK(mremap(function(2), PAGE, PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, code) == code &&
          call(code) == 2);
    int file = memfd_create("code", 0);
    CHECK(write(file, function(3), PAGE) == PAGE);
    CHECK(mmap(code, PAGE, RX, MAP_PRIVATE | MAP_FIXED, file, 0) == code && call(code) == 3);
}
