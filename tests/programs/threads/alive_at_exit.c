/* The program exits, or aborts if it has an argument, while threads compute, sleep and map memory.
 */
#include "check.h"

static pthread_barrier_t barrier;

static void *work(void *kind) {
    pthread_barrier_wait(&barrier);
    for (;;) {
        if ((long)kind == 0) compute(1000);
        if ((long)kind == 1) pause();
        if ((long)kind == 2) getppid();
        if ((long)kind == 3) munmap(map(PAGE, RW, MAP_PRIVATE), PAGE);
    }
    return 0;
}

int main(int argc, char **argv) {
    pthread_barrier_init(&barrier, 0, 5);
    REPEAT(i, 4) start(work, i);
    pthread_barrier_wait(&barrier);
    usleep(20000);
    if (argc > 1) abort();
}
