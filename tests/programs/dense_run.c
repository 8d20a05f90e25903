// Does much work that takes few bytes to record.

static char buffer[4 << 20];

static void fill(unsigned long size) {
    char *to = buffer;
    __asm__ volatile("rep stosb" : "+D"(to), "+c"(size) : "a"(0) : "memory");
}

static void compare(unsigned long size) {
    char *one = buffer, *other = buffer;
    __asm__ volatile("repe cmpsb" : "+D"(one), "+S"(other), "+c"(size) : : "memory", "cc");
}

int main(void) {
    fill(sizeof buffer);
    compare(sizeof buffer);
    for (int turn = 0; turn < 3000; turn++) fill(1000);
    for (int turn = 0; turn < 3000; turn++) compare(1000);
    for (int turn = 0; turn < 10000000; turn++) __asm__ volatile("");
    return 0;
}
