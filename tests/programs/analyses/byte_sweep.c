// Maps 16 GiB, and stores to and loads single bytes all over the first 8 MiB, twice.
#include <sys/mman.h>

int main(void) {
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    volatile char *bytes = mmap(0, 16L << 30, PROT_READ | PROT_WRITE, flags, -1, 0);
    if (bytes == MAP_FAILED) return 1;
    for (int round = 0; round < 2; round++)
        for (long i = 0; i < 8 << 20; i += 509) {
            bytes[i] = 1;
            (void)bytes[i]; // repeated
        }
}
