/* Many threads that do little. Usage: threads live|short COUNT */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { CELLS = 512, ROUNDS = 50 };

static pthread_barrier_t barrier;
static volatile long table[CELLS];

static long sweep(int cells, long round) {
    volatile long own[CELLS];
    long sum = 0;
    for (int i = 0; i < cells; i++)
        own[i] = table[i] + round + i;
    for (int i = 0; i < cells; i++)
        sum += own[i];
    return sum;
}

static void *stay(void *sum) {
    for (long round = 0; round < ROUNDS; round++) {
        if (round % 10 == 0)
            pthread_barrier_wait(&barrier);
        *(long *)sum += sweep(CELLS, round);
    }
    return NULL;
}

static void *pass(void *sum) {
    *(long *)sum = sweep(CELLS / 8, 0);
    return NULL;
}

int main(int argc, char **argv) {
    if (argc != 3)
        return 2;
    int are_live = !strcmp(argv[1], "live"), count = atoi(argv[2]);
    pthread_t *threads = malloc(count * sizeof *threads);
    long *sums = calloc(count, sizeof *sums), total = 0;
    pthread_barrier_init(&barrier, NULL, count);
    for (int i = 0; i < count; i++) {
        if (pthread_create(&threads[i], NULL, are_live ? stay : pass, &sums[i]))
            return 1;
        if (!are_live)
            pthread_join(threads[i], NULL);
    }
    for (int i = 0; i < count; i++) {
        if (are_live)
            pthread_join(threads[i], NULL);
        total += sums[i];
    }
    printf("%ld\n", total);
}
