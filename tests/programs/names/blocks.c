/* An inlined call in a block that follows another inlined call. */
static volatile long cell;

static inline __attribute__((always_inline)) void early(long value) {
    cell = value + cell;
}

static inline __attribute__((always_inline)) void late(long value) {
    cell = -value;
    cell = value;
}

int main(int count, char **words) {
    early(count);
    for (long i = 0; i < 1000; i++) {
        volatile long copy = i + cell;
        late(copy);
    }
    early(count);
    return !words;
}
