// A product that is trivial for one of its callers.
#include "waste.h"

static volatile double zero = 0, two = 2, result;

KEEP void multiply(double factor) { result = factor * two; } // multiplies
KEEP void sparse(void) { multiply(zero); AFTER; }
KEEP void dense(void) { multiply(two); AFTER; }

int main(void) {
    for (int i = 0; i < 30000; i++) {
        sparse();
        dense();
    }
    return 0;
}
