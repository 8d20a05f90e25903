// Ways to divide work that uniform order must notice. The argument's first letter chooses one.
#include <omp.h>

enum { LINES = 100, THREADS = 4 };

static volatile struct { _Alignas(64) long value; } lines[THREADS][LINES];

__attribute__((noinline)) static void sweep(int row) {
    for (int time = 0; time < 10; time++)
        for (int line = 0; line < LINES; line++) lines[row][line].value = time;
}

int main(int argc, char **argv) {
    omp_set_num_threads(THREADS);
    if (argv[1][0] == 'd') {
#pragma omp parallel for schedule(dynamic)
        for (int row = 0; row < THREADS; row++) sweep(row);
    } else if (argv[1][0] == 't') {
#pragma omp parallel
#pragma omp single
        for (int row = 0; row < THREADS; row++)
#pragma omp task
            sweep(row);
    } else if (argv[1][0] == 'a') {
        // One region, run by turns with a team and alone.
        for (int time = 0; time < 20; time++)
#pragma omp parallel if (time % 2 == 0)
            sweep(omp_get_thread_num());
    } else {
        sweep(0);
    }
}
