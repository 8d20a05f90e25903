/* Each argument hides its waste from an analysis: in x87 or MMX registers, or in the C library. */
#include <stdlib.h>

enum { COUNT = 20000 };

int main(int argc, char **argv) {
    const char mode = argc > 1 ? argv[1][0] : 0;
    unsigned long state = 1;
    for (long i = 0; i < 10 * COUNT; i++) state = state * 6364136223846793005 + 1442695040888963407;
    for (long i = 0; i < COUNT; i++) {
        if (mode == 'x') asm volatile("fldz; fld1; fmulp; fstp %st(0)");
        if (mode == 'm') asm volatile("pxor %mm0, %mm0; pmullw %mm0, %mm1; paddw %mm1, %mm2");
        if (mode == 'c') rand();
    }
    return state == 0;
}
