/* A bit offset in a register reaches far from an operand that is itself unmapped. */
#include "check.h"

#define AT(name, offset, expected)                                                                 \
    asm volatile(name " %1, (%2)" : "=@ccc"(bit) : "r"(offset), "r"(middle) : "memory");           \
    CHECK(bit == expected)

int main(void) {
    char *first = map(3 * PAGE, RW, MAP_PRIVATE), *middle = first + PAGE, bit;
    CHECK(munmap(middle, PAGE) == 0);
    const long offsets[] = {-1, -8 * PAGE, -12345, 8 * PAGE, 16 * PAGE - 1};
    REPEAT(i, 5) {
        long offset = offsets[i];
        AT("bts", offset, 0);
        CHECK(middle[offset >> 3] == (char)(1 << (offset & 7)));
        AT("bt", (int)offset, 1);
        AT("lock btc", (int)offset, 1);
        AT("lock bts", offset, 0);
        if (offset < 0) {
            AT("bt", (short)offset, 1);
        }
        AT("btr", (int)offset, 1);
    }
}
