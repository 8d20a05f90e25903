/* Gathers give the right lanes when each lane faults in turn, and when a timer interrupts them. */
#include "check.h"
#include <immintrin.h>

static volatile int faults, ticks;

static void on_signal(int number, siginfo_t *info, void *context) {
    if (number == SIGSEGV) protect((void *)((long)info->si_addr & -PAGE), PAGE, RW), faults++;
    else if (++ticks == 3000) tick_every(0);
}

int main(void) {
    int *table = (int *)map(8 * PAGE, RW, MAP_PRIVATE);
    REPEAT(i, 8) table[i * PAGE / 4] = i + 1;
    __m256i expected = _mm256_setr_epi32(1, 2, 3, 4, 5, 6, 7, 8);
    __m256i offsets = _mm256_slli_epi32(_mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7), 12);
    handle(SIGSEGV, on_signal, 0);
    handle(SIGALRM, on_signal, 0);
    protect(table, 8 * PAGE, PROT_NONE);
    tick_every(200);
    do {
        asm volatile("" : "+x"(offsets));
        __m256i gathered = _mm256_i32gather_epi32(table, offsets, 1);
        CHECK(_mm256_movemask_epi8(_mm256_cmpeq_epi32(gathered, expected)) == -1);
    } while (ticks < 100);
    CHECK(faults == 8);
}
