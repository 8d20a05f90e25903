/* Lanes that are switched off may lie on unmapped pages, before or after the others. */
#include "check.h"
#include <immintrin.h>

int main(void) {
    int *first = (int *)(map(3 * PAGE, RW, MAP_PRIVATE) + PAGE), *end = first + PAGE / 4;
    CHECK(munmap(first - PAGE / 4, PAGE) == 0 && munmap(end, PAGE) == 0);
    __m256i lanes = _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7);
    REPEAT(on, 9) {
        __m256i low = _mm256_cmpgt_epi32(_mm256_set1_epi32(on), lanes), high = ~low;
        _mm256_maskstore_epi32(end - on, low, lanes);
        _mm256_maskstore_epi32(first - on, high, lanes);
        __v8si loaded = (__v8si)(_mm256_maskload_epi32(end - on, low) |
                                 _mm256_maskload_epi32(first - on, high));
        __v8si gathered = (__v8si)_mm256_mask_i32gather_epi32(lanes, end - on, lanes, low, 4);
        REPEAT(i, 8) CHECK(loaded[i] == i && gathered[i] == i);
    }
}
