/* AVX-512 code runs even when cpuid hides it: masks, upper registers, compression and scatters. */
#include "check.h"
#include <immintrin.h>

__attribute__((target("avx512f"), noinline)) static void work(int *end) {
    __m512i lanes = _mm512_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15);
    asm volatile("vpaddd %0, %0, %%zmm20; vpsrld $1, %%zmm20, %0" : "+v"(lanes) : : "xmm20");
    _mm512_mask_storeu_epi32(end - 5, 0x1f, lanes);
    CHECK(_mm512_reduce_add_epi32(_mm512_maskz_loadu_epi32(0x1f, end - 5)) == 10);
    _mm512_mask_compressstoreu_epi32(end - 2, 0x8100, lanes);
    CHECK(end[-2] == 8 && end[-1] == 15);
    _mm512_i32scatter_epi32(end - 32, lanes, lanes, 8);
    CHECK(_mm512_cmpeq_epi32_mask(_mm512_i32gather_epi32(lanes, end - 32, 8), lanes) == 0xffff);
}

__attribute__((target("xsave"))) int main(void) {
    skip_unless_cpu((_xgetbv(0) & 0xe0) == 0xe0, "this CPU has no AVX-512");
    char *page = map(2 * PAGE, RW, MAP_PRIVATE);
    munmap(page + PAGE, PAGE);
    work((int *)(page + PAGE));
}
