// Two threads each read their half of three arrays. One was filled by the first thread, one by its
// system call, and one by each thread for itself.
#include <fcntl.h>
#include <pthread.h>
#include <unistd.h>

#define PAGES 8
#define WORDS (PAGES * 512)
#define ROUNDS 3

static _Alignas(4096) volatile long serial[WORDS], from_file[WORDS], parallel[WORDS];

static void *work(void *half) {
    long start = (long)half * WORDS / 2, end = start + WORDS / 2;
    for (long at = start; at < end; at++)
        parallel[at] = at;                      // in parallel
    for (int round = 0; round < ROUNDS; round++)
        for (long at = start; at < end; at++)
            (void)serial[at], (void)from_file[at], (void)parallel[at];
    return 0;
}

int main(void) {
    for (long at = 0; at < WORDS; at++)
        serial[at] = at;                        // by one thread
    if (read(open("/dev/zero", O_RDONLY), (void *)from_file, sizeof from_file) != sizeof from_file)
        return 1;
    pthread_t other;
    pthread_create(&other, 0, work, (void *)1);
    work(0);
    return pthread_join(other, 0);
}
