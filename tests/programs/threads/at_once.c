/* As many threads as the argument says are alive together, and share a lock. */
#include "check.h"

static pthread_barrier_t barrier;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static long total;
static __thread volatile long own;

static void *work(void *number) {
    own = (long)number;
    pthread_barrier_wait(&barrier);
    REPEAT(i, 100) {
        compute(100);
        pthread_mutex_lock(&lock);
        total += own;
        pthread_mutex_unlock(&lock);
    }
    return 0;
}

int main(int argc, char **argv) {
    long count = atol(argv[1]);
    pthread_barrier_init(&barrier, 0, count);
    in_threads(count, work);
    CHECK(total == 50 * count * (count - 1));
}
