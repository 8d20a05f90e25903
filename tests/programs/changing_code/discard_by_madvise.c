/* Patched text is the file's again once it is discarded, and generated code is zeros. */
#include "generate.h"

int patched(void);
asm(".text; .balign 4096; patched: mov $1, %eax; ret; .balign 4096");

int main(void) {
    protect(patched, PAGE, RW);
    generate((char *)patched, 2);
    protect(patched, PAGE, RX);
    CHECK(patched() == 2);
    CHECK(madvise(patched, PAGE, MADV_DONTNEED) == 0);
    CHECK(patched() == 1);

    /* Zeros add al to the byte at rax, and run on into the second page. */
    char *pages = map(2 * PAGE, RW, MAP_PRIVATE), *function = pages + PAGE - FUNCTION_SIZE;
    generate(function, 3);
    generate(pages + PAGE, 4);
    protect(pages, 2 * PAGE, RX);
    CHECK(call(function) == 3);
    CHECK(madvise(pages, PAGE, MADV_WIPEONFORK) == 0);
    pid_t child = fork();
    if (child != 0) {
        CHECK(status_of(child) == 0 && call(function) == 3);
        CHECK(madvise(pages, PAGE, MADV_DONTNEED) == 0);
    }
    static char target;
    long result = (long)&target;
    asm volatile("call *%1" : "+a"(result) : "r"(function) : "memory", "cc");
    CHECK(result == 4);
}
