// A function that is recorded alone, under two callers.
#include "waste.h"

KEEP void chosen(void) { spend(); waste(); AFTER; }
KEEP void left(void) { chosen(); AFTER; }
KEEP void right(void) { chosen(); chosen(); AFTER; }

int main(void) {
    left();
    right();
    return 0;
}
