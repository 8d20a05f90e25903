// Reads 4,096 lines in random order. They lie at random in a much larger array, and so in random sets.
static volatile char array[1 << 26];

int main(void) {
    unsigned long state = 1;
    for (int read = 0; read < 200000; read++) {
        state = state * 6364136223846793005 + 1442695040888963407;
        unsigned long line = (state >> 52) * 0x9e3779b97f4a7c15;
        line = (line ^ line >> 29) * 0xbf58476d1ce4e5b9;
        (void)array[64 * (line >> 44)];
    }
}
