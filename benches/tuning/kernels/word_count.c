/* Counts lines, words and digits. */
#include "../kernel.h"

static char text[80000];
static long counts[3];

void prepare(void) {
    for (size_t i = 0; i < sizeof text; i++) text[i] = "the 12 quick\tfoxes\n"[random_below(19)];
}

void kernel(void) {
    int within = 0;
    for (size_t i = 0; i < sizeof text; i++) {
        int blank = text[i] == ' ' || text[i] == '\t' || text[i] == '\n';
        if (text[i] == '\n') counts[0]++;
        if (!blank && !within) counts[1]++;
        if (text[i] >= '0' && text[i] <= '9') counts[2]++;
        within = !blank;
    }
}

RESULT(counts)
