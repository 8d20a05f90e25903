/* Parallel loops with a reduction, in as many threads as the argument says. */
#include "check.h"

static long cells[10000];

int main(int argc, char **argv) {
    long sum = 0;
    REPEAT(round, 5) {
#pragma omp parallel for num_threads(atoi(argv[1])) schedule(dynamic, 100) reduction(+ : sum)
        for (int i = 0; i < 10000; i++) sum += cells[i] += i;
    }
    CHECK(sum == 15L * 9999 * 5000);
}
