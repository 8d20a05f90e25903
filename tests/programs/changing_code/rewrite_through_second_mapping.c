/* Code runs from one mapping of a file, and is written through another, or through the file. */
#include "generate.h"

int main(void) {
    int file = memfd_create("code", 0);
    CHECK(ftruncate(file, PAGE) == 0);
    char *written = mmap(0, PAGE, RW, MAP_SHARED, file, 0),
         *run = mmap(0, PAGE, RX, MAP_SHARED, file, 0);
    REPEAT(i, 100) {
        generate(written, i);
        CHECK(call(run) == i);
        CHECK(pwrite(file, &(int){-i}, 4, 1) == 4 && call(run) == -i);
    }
}
