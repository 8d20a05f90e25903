/* The program patches a function of its own file. */
#include "generate.h"

int patched(void);
asm(".text; .balign 4096; patched: mov $1, %eax; ret; .balign 4096");

int main(void) {
    CHECK(patched() == 1);
    protect(patched, PAGE, RWX);
    generate((char *)patched, 2);
    CHECK(patched() == 2);
    generate((char *)patched, 3);
    protect(patched, PAGE, RX);
    CHECK(patched() == 3);
}
