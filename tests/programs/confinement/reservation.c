/* Reserves so many TiB, and uses both ends. */
#include "check.h"

static void *nothing(void *unused) {
    return unused;
}

int main(int argc, char **argv) {
    in_threads(4, nothing);
    size_t size = strtoul(argv[1], 0, 10) << 40;
    char *memory = mmap(0, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    CHECK(memory != MAP_FAILED);
    for (int end = 0; end < 2; end++) {
        volatile char *page = memory + end * (size - PAGE);
        protect((char *)page, PAGE, RW);
        page[0] = 1 + end;
        CHECK(page[0] == 1 + end);
    }
}
