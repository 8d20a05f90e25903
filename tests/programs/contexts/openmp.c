// One parallel region, opened from two places in turn.
#include "waste.h"

KEEP void region(void) {
#pragma omp parallel num_threads(3)
    {
        spend();
        waste();
        AFTER;
    }
    AFTER;
}
KEEP void left(void) { region(); AFTER; }
KEEP void right(void) { region(); region(); AFTER; }

int main(void) {
    for (int i = 0; i < 4; i++) {
        left();
        right();
    }
    return 0;
}
