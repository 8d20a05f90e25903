// Each thread sweeps its own share of some lines, and then all sweep one table together.
// The arguments are the threads and the lines. Without OpenMP, it uses pthreads.
#include <pthread.h>
#include <stdlib.h>

enum { SWEEPS = 20, TABLE = 50, MAX_THREADS = 64 };

static volatile struct { _Alignas(64) long value; } lines[1 << 16], table[TABLE];
static long threads, share;

#ifdef _OPENMP
#include <omp.h>
#define BARRIER _Pragma("omp barrier")
#else
static pthread_barrier_t barrier;
#define BARRIER pthread_barrier_wait(&barrier);
#endif

__attribute__((noinline)) static void *work(void *number) {
    long first = (long)number * share, end = first + share;
    BARRIER // before own
    for (int sweep = 0; sweep < SWEEPS; sweep++)
        for (long line = first; line < end; line++) lines[line].value = sweep; // own
    BARRIER // before table
    for (int line = 0; line < TABLE; line++) (void)table[line].value;
    BARRIER // at the end
    return 0;
}

int main(int argc, char **argv) {
    threads = atol(argv[1]), share = atol(argv[2]) / threads;
#ifdef _OPENMP
#pragma omp parallel num_threads(threads)
    work((void *)(long)omp_get_thread_num());
#else
    pthread_t others[MAX_THREADS];
    pthread_barrier_init(&barrier, 0, threads);
    for (long i = 0; i < threads; i++) pthread_create(&others[i], 0, work, (void *)i);
    for (long i = 0; i < threads; i++) pthread_join(others[i], 0);
#endif
}
