/* Threads sleep in a system call that ends a block with a trivial multiplication and a wide load. */
#include <pthread.h>
#include <sys/syscall.h>
#include <time.h>

enum { THREADS = 6, ROUNDS = 20 };

static volatile long zero, sink;

static void *work(void *unused) {
    for (int round = 0; round < ROUNDS; round++) {
        for (int i = 0; i < 3000; i++)
            sink = i;
        struct timespec pause = {0, 300000};
        long number = SYS_nanosleep, product = 7;
        asm volatile("movups %4, %%xmm1; imul %3, %1; syscall" // multiplies
                     : "+a"(number), "+d"(product)
                     : "D"(&pause), "m"(zero), "m"(pause), "S"(0)
                     : "rcx", "r11", "xmm1", "memory");
    }
    return unused;
}

int main(void) {
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++)
        pthread_create(&threads[i], NULL, work, NULL);
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
}
