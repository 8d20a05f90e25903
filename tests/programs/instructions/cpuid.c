/* Lists some features that the CPU shows, and what must never be masked. */
#include <cpuid.h>
#include <stdio.h>

#define LIST(name, present) if (present) puts(name)

int main(void) {
    unsigned a, b, c, d;
    __cpuid(1, a, b, c, d);
    printf("model %x\n", a);
    LIST("aes", c & bit_AES);
    LIST("fma", c & bit_FMA);
    __cpuid_count(7, 0, a, b, c, d);
    LIST("avx2", b & bit_AVX2);
    LIST("bmi2", b & bit_BMI2);
    LIST("sha", b & bit_SHA);
    LIST("tsx", b & (bit_RTM | bit_HLE));
    LIST("avx512", b & bit_AVX512F);
    LIST("gfni", c & bit_GFNI);
    LIST("amx", d & 1 << 24);
    __cpuid(0x80000001, a, b, c, d);
    LIST("sse4a", c & bit_SSE4a);
    __cpuid_count(0xd, 0, a, b, c, d);
    printf("state %x in %u bytes\n", a, b);
    asm("xgetbv" : "=a"(a), "=d"(d) : "c"(0));
    printf("enabled %x\n", a);
}
