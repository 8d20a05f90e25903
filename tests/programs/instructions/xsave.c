/* Each way of saving the vector state brings back the registers and the rounding mode. */
#include "check.h"
#include <cpuid.h>

static char area[16384] __attribute__((aligned(64)));

#define ROUND_TRIP(save, restore, size)                                                            \
    do {                                                                                           \
        uint64_t in[4] = {1, 2, 3, __LINE__}, out[4];                                              \
        int upwards = 0x5f80, nearest = 0x1f80, rounded;                                           \
        memset(area, 0, sizeof area);                                                              \
        asm volatile("vmovdqu %[in], %%ymm9; ldmxcsr %[upwards];" save " %[area];"                 \
                     "vzeroall; ldmxcsr %[nearest];" restore " %[area];"                           \
                     "vmovdqu %%ymm9, %[out]; cvtsd2si %%xmm9, %[rounded]; ldmxcsr %[nearest]"     \
                     : [out] "=m"(out), [area] "+m"(area), [rounded] "=r"(rounded)                 \
                     : [in] "m"(in), [upwards] "m"(upwards), [nearest] "m"(nearest), "a"(7),       \
                       "d"(0)                                                                      \
                     : "xmm9");                                                                    \
        CHECK(memcmp(in, out, size) == 0 && rounded == 1);                                         \
    } while (0)

int main(void) {
    unsigned features, b, c, d;
    __cpuid_count(0xd, 1, features, b, c, d);
    ROUND_TRIP("fxsave64", "fxrstor64", 16);
    ROUND_TRIP("xsave", "xrstor", 32);
    if (features & bit_XSAVEOPT) ROUND_TRIP("xsaveopt64", "xrstor64", 32);
    if (features & bit_XSAVEC) ROUND_TRIP("xsavec", "xrstor", 32);
}
