// A thread whose loads come after the `free` of their block, as they can seem to in the merged order.
#include <pthread.h>
#include <stdint.h>
#include <stdlib.h>

static void *read_all(void *address) {
    for (int i = 0; i < 100; i++)
        (void)((volatile long *)address)[i]; // late
    return NULL;
}

int main(void) {
    volatile uintptr_t block = (uintptr_t)calloc(1, 8000); // freed early
    free((void *)block);
    pthread_t thread;
    pthread_create(&thread, NULL, read_all, (void *)(block + 4000)); // the runtime's own
    pthread_join(thread, NULL);
}
