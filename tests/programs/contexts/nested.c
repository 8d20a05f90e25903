// A parallel region within another.
#include <omp.h>
#include "waste.h"

KEEP void inner(void) {
#pragma omp parallel num_threads(2)
    {
        spend();
        waste();
        AFTER;
    }
    AFTER;
}
KEEP void outer(void) {
#pragma omp parallel num_threads(2)
    {
        inner();
        AFTER;
    }
    AFTER;
}

int main(void) {
    omp_set_max_active_levels(2);
    outer();
    outer();
    return 0;
}
