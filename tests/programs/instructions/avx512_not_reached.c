/* Code that is translated ahead of need may hold instructions that this CPU lacks, or none at all.
 */
#include "check.h"

#define GUARDED(code) asm volatile("cmpl $0, %0; je 1f;" code "; 1:" : : "m"(never))

static volatile int never;

int main(void) {
    GUARDED("vpaddd (%%rax), %%zmm20, %%zmm1%{%%k1%}; kmovw %%k1, %%eax");
    GUARDED("vpscatterdd %%zmm0, (%%rax,%%zmm17,4)%{%%k2%}");
    GUARDED("vpcompressd %%zmm0, (%%rax)%{%%k2%}");
    GUARDED("vmovdqu8 %%zmm31, (%%rax)%{%%k7%}");
    GUARDED("tileloadd (%%rax,%%rbx), %%tmm0");
    GUARDED("xbegin 1f; xend");
    GUARDED("mov %%gs:0, %%eax");
    GUARDED(".byte 0x06, 0xff, 0xff");
}
