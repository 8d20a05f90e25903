// `longjmp` out of two calls.
#include <setjmp.h>
#include "waste.h"

static jmp_buf back;

KEEP void deepest(void) { spend(); waste(); longjmp(back, 1); }
KEEP void deep(void) { deepest(); AFTER; }
KEEP void catcher(void) {
    if (!setjmp(back)) deep();
    cell = 7;
    waste();
    AFTER;
}

int main(void) {
    for (int i = 0; i < 3; i++) catcher();
    waste();
    return 0;
}
