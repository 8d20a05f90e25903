// Reserves 2 to the power of BITS bytes, and touches 16 places that are spread over all of them.
#include <sys/mman.h>

int main(void) {
    unsigned long size = 1ul << BITS;
    volatile long *all = mmap(0, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0); // reserved
    if (all == MAP_FAILED)
        return 1;
    for (unsigned long place = 0; place < 16; place++)
        for (int twice = 0; twice < 2; twice++)
            all[size / sizeof *all / 16 * place] = twice + 1;
    return munmap((void *)all, size);
}
