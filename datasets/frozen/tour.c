// Does a little of all that a trace can hold, and wastes work in each way that has a table.
#include <fcntl.h>
#include <math.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

enum { COUNT = 2000, ROUNDS = 8 };

static pthread_barrier_t barrier;
static volatile long neighbours[2], signals;
static _Atomic long total;
static __thread double own_sum;
static volatile double zero;

static void handle(int number) {
    signals += number;
}

static void *work(void *side) {
    volatile double *values = calloc(COUNT, sizeof *values);
    for (int round = 0; round < ROUNDS; round++) {
        for (int i = 0; i < COUNT; i++) {
            own_sum += values[i] * (i + 0.5);
            values[i] = 1;
            values[i] = i % 8 ? 0 : i;
        }
        own_sum += exp(zero);
        neighbours[side != NULL]++;
        total += round;
        pthread_barrier_wait(&barrier);
    }
    free((void *)values);
    return NULL;
}

// Runs `mov eax, value; ret` from the same address each time.
static int generate(unsigned char *page, unsigned char value) {
    mprotect(page, 4096, PROT_READ | PROT_WRITE);
    memcpy(page, (unsigned char[]){0xb8, value, 0, 0, 0, 0xc3}, 6);
    mprotect(page, 4096, PROT_READ | PROT_EXEC);
    return ((int (*)(void))page)();
}

int main(int count, char **arguments) {
    if (count > 1)
        return 0;
    signal(SIGUSR1, handle);
    raise(SIGUSR1);

    pthread_t other;
    pthread_barrier_init(&barrier, NULL, 2);
    pthread_create(&other, NULL, work, &other);
    work(NULL);
    pthread_join(other, NULL);

    unsigned char *page = mmap(NULL, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    int generated = generate(page, 1) + generate(page, 2);
    munmap(page, 4096);

    volatile long double extended = own_sum / 3.0L;
    struct iovec parts[] = {{&generated, sizeof generated}, {(void *)&extended, 10}};
    if (writev(open("/dev/null", O_WRONLY), parts, 2) < 0)
        return 1;

    if (fork() == 0)
        execl(arguments[0], arguments[0], "child", NULL);
    int status;
    wait(&status);
    return status;
}
