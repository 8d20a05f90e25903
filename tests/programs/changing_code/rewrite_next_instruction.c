/* A store changes the instruction right after it. */
#include "generate.h"

extern char begin[], end[];
asm(".text; begin: incl 1f+1(%rip); 1: mov $0, %eax; ret; end:");

int main(void) {
    char *code = memcpy(map(PAGE, RWX, MAP_PRIVATE), begin, end - begin);
    REPEAT(i, 50) CHECK(call(code) == i + 1);
}
